"""Unsigned expressions that record the arithmetic done on them.

A bank function is written once, with Python's operators. Given arrays it computes banks; given
signals it yields the circuit, which the Verilog emitter prints and the area model prices.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

Value = Any
"""An integer, an array of integers, or a signal."""


@dataclass(frozen=True)
class Signal:
    operator: Literal["input", "+", "*", "/", "%", "parity", "lookup"]
    operands: tuple[Any, ...]
    """An input's name; else a signal, then a signal, a constant, a mask or a table."""
    most: int

    def __add__(self, other: Value) -> Value:
        if other == 0:
            return self
        return Signal("+", (self, other), self.most + (other.most if isinstance(other, Signal) else other))

    __radd__ = __add__

    def __mul__(self, factor: int) -> Value:
        return (0, self)[factor] if factor < 2 else Signal("*", (self, factor), self.most * factor)

    def __floordiv__(self, divisor: int) -> Value:
        if divisor > self.most:
            return 0
        return self if divisor == 1 else Signal("/", (self, divisor), self.most // divisor)

    def __mod__(self, modulus: int) -> Value:
        if modulus == 1:
            return 0
        return self if modulus > self.most else Signal("%", (self, modulus), modulus - 1)

    @property
    def bits(self) -> int:
        return bits_for(self.most + 1)


def index_signals(shape: tuple[int, ...]) -> list[Signal]:
    return [Signal("input", (f"index{axis}",), size - 1) for axis, size in enumerate(shape)]


def bits_for(values: int) -> int:
    return max(1, (values - 1).bit_length())


def parity(value: Value, mask: int) -> Value:
    if isinstance(value, Signal):
        return Signal("parity", (value, mask), 1)
    return np.bitwise_count(value & mask).astype(np.int64) % 2


def lookup(table: tuple[int, ...], position: Value) -> Value:
    if isinstance(position, Signal):
        return Signal("lookup", (position, table), max(table)) if any(table) else 0
    return np.array(table)[position]


def circuit(*outputs: Value) -> list[Signal]:
    """Each signal that the outputs need, once, after its operands."""

    def walk(value: Value) -> Iterator[Signal]:
        if isinstance(value, Signal):
            for operand in value.operands:
                yield from walk(operand)
            yield value

    return list(dict.fromkeys(signal for output in outputs for signal in walk(output)))
