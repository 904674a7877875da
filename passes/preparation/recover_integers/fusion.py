"""Moves a requantisation into the operator whose sums it scales."""

from __future__ import annotations

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from rabbet.dialects.npu.base import ArithmeticOp
from rabbet.dialects.npu.elementwise import ConvertOp
from rabbet.dialects.npu.types import element_of, shape_of
from rabbet.dialects.npu.whole import UNSCALED
from rabbet.passes.npu.rebuilding import axis_after, emit, rebuilt, trace_back


class RequantizeInProducer(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ConvertOp, rewriter: PatternRewriter) -> None:
        sums, moves = trace_back(op.input)
        producer, factors = sums.owner, len(op.output.data.multipliers)
        if not (factors and isinstance(producer, ArithmeticOp) and producer.output.data == UNSCALED):
            return
        if not all(step.result.has_one_use() for step in (producer, *moves)):
            return
        channels: int | None = len(shape_of(sums)) - 1
        for move in moves:
            channels = None if channels is None else axis_after(move, channels)
        if factors > 1 and channels != len(shape_of(op.input)) - 1:
            return
        element = element_of(op.result)
        value = emit(rewriter, rebuilt(producer, producer.operands, element, output=op.output))
        for move in moves:
            value = emit(rewriter, rebuilt(move, [value], element))
        rewriter.replace(op, [], [value])
        for step in reversed([producer, *moves]):
            rewriter.erase(step)
