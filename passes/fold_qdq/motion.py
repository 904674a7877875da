"""Moves conversions toward the arithmetic that they belong to. None of this changes a result."""

from __future__ import annotations

from xdsl.dialects.builtin import f32
from xdsl.ir import Operation
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern

from rabbet.dialects.npu.base import ConstOp, Output, OutputAttr
from rabbet.dialects.npu.elementwise import ConvertOp
from rabbet.dialects.npu.movement import PadOp
from rabbet.dialects.npu.reductions import ArgMaxOp
from rabbet.dialects.npu.types import element_of, is_float, quantization_of
from rabbet.passes.fold_qdq.conversions import (
    codes_of,
    convert,
    is_clamp,
    is_quantize,
    limits_in,
    limits_of,
    only_selects,
)
from rabbet.passes.rebuilding import emit, rebuilt, users

_RELU = Output(min=0.0)


class SinkDequantize(RewritePattern):
    """`select(dequantise x)` becomes `dequantise(select x)`, and likewise ReLU and arg max."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not (only_selects(op) or isinstance(op, ArgMaxOp | ConvertOp)):
            return
        codes = [found for operand in op.operands if (found := codes_of(operand)) is not None]
        if len(codes) < len(op.operands) or any(element_of(c) != element_of(codes[0]) for c in codes):
            return
        element = element_of(codes[0])
        if isinstance(op, ArgMaxOp):
            rewriter.replace(op, rebuilt(op, codes))
        elif only_selects(op) and limits_of(op) == Output():
            rewriter.replace(op, ConvertOp(emit(rewriter, rebuilt(op, codes, element)), f32))
        # A ReLU that a quantiser follows becomes part of that instead.
        elif is_clamp(op) and op.output.data == _RELU and not all(map(is_quantize, users(op.result))):
            relu = ConvertOp(codes[0], element, Output(min=quantization_of(element).zero_point))
            rewriter.replace(op, ConvertOp(emit(rewriter, relu), f32))


class HoistQuantize(RewritePattern):
    """A quantiser absorbs a dequantiser or a clamp before it, and goes ahead of what only selects."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not is_quantize(op):
            return
        maker, element = op.input.owner, element_of(op.result)
        limits = limits_in(limits_of(maker), element_of(op.result), op.output.data)
        if isinstance(maker, ConstOp):
            result = convert(rewriter, op.input, element, limits)
        elif isinstance(maker, ConvertOp):
            if not is_float(maker.input) and quantization_of(maker.input).axis is not None:
                return
            result = convert(rewriter, maker.input, element, limits)
        elif only_selects(maker):
            # Padding is zero, which a clamp on the input alone would not move.
            early = Output() if isinstance(maker, PadOp) else limits
            operands = [convert(rewriter, operand, element, early) for operand in maker.operands]
            selected = rebuilt(maker, operands, element)
            if "output" in selected.properties:
                selected.properties["output"] = OutputAttr(Output())
            result = convert(rewriter, emit(rewriter, selected), element, None if early == limits else limits)
        else:
            return
        rewriter.replace(op, [], [result])
