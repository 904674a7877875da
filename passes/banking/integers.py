"""Factors, and lattices of integer vectors."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache

Vector = list[int]


@cache
def divisors(number: int) -> tuple[int, ...]:
    return tuple(factor for factor in range(1, number + 1) if number % factor == 0)


def factorings(number: int, limits: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """Every way to write the number as a product with one factor up to each limit."""
    if not limits:
        yield from [()] * (number == 1)
        return
    for factor in divisors(number):
        if factor <= limits[0]:
            yield from ((factor, *rest) for rest in factorings(number // factor, limits[1:]))


def echelon(vectors: Sequence[Sequence[int]], columns: int) -> list[Vector]:
    """A basis of the same lattice in which each vector starts, within the first `columns`, after the last."""
    rest, basis = [list(vector) for vector in vectors], []
    for column in range(columns):
        while len(leading := [vector for vector in rest if vector[column]]) > 1:
            pivot = min(leading, key=lambda vector: abs(vector[column]))
            for vector in leading:
                if vector is not pivot:
                    quotient = vector[column] // pivot[column]
                    vector[:] = [a - quotient * b for a, b in zip(vector, pivot, strict=True)]
        basis += leading
        rest = [vector for vector in rest if not vector[column]]
    return basis


def in_lattice(point: Sequence[int], vectors: Sequence[Sequence[int]]) -> bool:
    rest = list(point)
    for vector in echelon(vectors, len(rest)):
        column = next(column for column, value in enumerate(vector) if value)
        quotient = rest[column] // vector[column]
        rest = [a - quotient * b for a, b in zip(rest, vector, strict=True)]
    return not any(rest)


def transposed(rows: Sequence[Sequence[int]]) -> list[Vector]:
    return [list(column) for column in zip(*rows, strict=True)]
