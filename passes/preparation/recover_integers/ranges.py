"""The least and the greatest result of exact arithmetic on whole numbers."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

from rabbet.dialects.npu.base import NpuOp
from rabbet.dialects.npu.elementwise import AddOp, MulOp, SubOp
from rabbet.dialects.npu.matmul import MatMulOp
from rabbet.dialects.npu.reductions import SumOp
from rabbet.dialects.npu.types import shape_of
from rabbet.dialects.npu.weighted import WeightedOp


class Range(NamedTuple):
    low: int
    high: int

    def plus(self, other: Range) -> Range:
        return Range(self.low + other.low, self.high + other.high)

    def times(self, other: Range) -> Range:
        corners = [mine * theirs for mine, theirs in product(self, other)]
        return Range(min(corners), max(corners))

    def summed(self, terms: int) -> Range:
        """Of up to `terms` such numbers, so that padding and partial sums are covered."""
        return self.times(Range(0, terms))


def hull(ranges: Sequence[Range]) -> Range:
    return Range(min(low for low, _ in ranges), max(high for _, high in ranges))


def arithmetic_range(op: NpuOp, operands: Sequence[Range]) -> Range | None:
    """None if the operator can turn whole numbers into fractions."""
    match op:
        case AddOp():
            return operands[0].plus(operands[1])
        case SubOp():
            return operands[0].plus(Range(-operands[1].high, -operands[1].low))
        case MulOp():
            return operands[0].times(operands[1])
        case SumOp():
            return operands[0].summed(op.count())
        case MatMulOp():
            return operands[0].times(operands[1]).summed(shape_of(op.lhs)[-1])
        case WeightedOp():
            return operands[0].times(operands[1]).summed(op.terms()).plus(hull([operands[2], Range(0, 0)]))
    return None
