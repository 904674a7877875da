"""Moves a requantisation into the operator whose sums it scales."""

from __future__ import annotations

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from rabbet.dialects.npu.base import ArithmeticOp
from rabbet.dialects.npu.elementwise import ConvertOp
from rabbet.dialects.npu.types import element_of, shape_of
from rabbet.dialects.npu.whole import UNSCALED
from rabbet.passes.npu.rebuilding import axis_after, emit, moved_alike, rebuilt, trace_back


class RequantizeInProducer(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ConvertOp, rewriter: PatternRewriter) -> None:
        sums, moves = trace_back(op.input)
        producer, factors = sums.owner, len(op.output.data.multipliers)
        if not (factors and isinstance(producer, ArithmeticOp) and producer.output.data == UNSCALED):
            return
        if not all(step.result.has_one_use() for step in (producer, *moves)):
            return
        if factors > 1 and axis_after(moves, len(shape_of(sums)) - 1) != len(shape_of(op.input)) - 1:
            return
        value = emit(rewriter, rebuilt(producer, producer.operands, element_of(op.result), output=op.output))
        rewriter.replace(op, [], [moved_alike(rewriter, value, moves)])
        for step in reversed([producer, *moves]):
            rewriter.erase(step)
