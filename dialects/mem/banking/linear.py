"""Sums of named counters with integer coefficients: the only indices that can be banked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field


class NotAffine(Exception):
    """Says what an index does that a sum of counters cannot, as the end of a sentence."""


@dataclass(frozen=True)
class Linear:
    constant: int = 0
    coefficients: Mapping[str, int] = field(default_factory=dict)

    def __add__(self, other: Linear) -> Linear:
        sums = dict(self.coefficients)
        for name, coefficient in other.coefficients.items():
            sums[name] = sums.get(name, 0) + coefficient
        return Linear(self.constant + other.constant, {name: sum for name, sum in sums.items() if sum})

    def __neg__(self) -> Linear:
        return self * Linear(-1)

    def __sub__(self, other: Linear) -> Linear:
        return self + -other

    def __mul__(self, other: Linear) -> Linear:
        if self.coefficients and other.coefficients:
            raise NotAffine(f"multiplies {self._names} by {other._names}")
        factor, rest = (other.constant, self) if self.coefficients else (self.constant, other)
        scaled = {name: factor * value for name, value in rest.coefficients.items() if factor}
        return Linear(factor * rest.constant, scaled)

    def __floordiv__(self, other: Linear) -> Linear:
        divisor = other.constant
        if other.coefficients or divisor <= 0:
            raise NotAffine(f"divides by {other._names or divisor}")
        if any(value % divisor for value in self.coefficients.values()):
            raise NotAffine(f"takes a quotient or remainder of {self._names} by {divisor}")
        return Linear(self.constant // divisor, {n: v // divisor for n, v in self.coefficients.items()})

    def __mod__(self, other: Linear) -> Linear:
        return self - self // other * other

    def power_of_two(self) -> Linear:
        if self.coefficients or not 0 <= self.constant < 64:
            raise NotAffine(f"shifts by {self._names or self.constant}")
        return Linear(1 << self.constant)

    def substitute(self, values: Mapping[str, Linear]) -> Linear:
        terms = (values[name] * Linear(value) for name, value in self.coefficients.items())
        return sum(terms, Linear(self.constant))

    @property
    def _names(self) -> str:
        return " and ".join(self.coefficients)
