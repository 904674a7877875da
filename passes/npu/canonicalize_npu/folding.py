"""Patterns that fold an operator into a constant, or into its neighbour."""

from __future__ import annotations

import math

import numpy as np
from msgspec.structs import replace
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from rabbet.dialects.npu.arithmetic import value_range
from rabbet.dialects.npu.base import ArithmeticOp, ConstOp, NpuOp, OutputAttr, constant_of
from rabbet.dialects.npu.elementwise import ConvertOp
from rabbet.dialects.npu.movement import PadOp
from rabbet.dialects.npu.opaque import OpaqueOp
from rabbet.dialects.npu.types import dtype_of, element_of, shape_of
from rabbet.dialects.npu.weighted import ConvOp, DepthwiseOp, WindowAttr

GROWTH_ALLOWED = 1024
"""How many more elements than its operands a folded constant may have, since it costs flash."""


class FoldConstants(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: NpuOp, rewriter: PatternRewriter) -> None:
        if isinstance(op, ConstOp | OpaqueOp):
            return
        operands = [codes for codes in map(constant_of, op.operands) if codes is not None]
        growth = math.prod(shape_of(op.result)) - sum(codes.size for codes in operands)
        if len(operands) == len(op.operands) and growth <= GROWTH_ALLOWED:
            with np.errstate(all="ignore"):
                rewriter.replace(op, ConstOp(op.evaluate(*operands), element_of(op.result)))


class FoldPadIntoWindow(RewritePattern):
    """A convolution's padding is real zero too. A pool's is not: it takes no part."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ConvOp | DepthwiseOp, rewriter: PatternRewriter) -> None:
        if not isinstance(pad := op.input.owner, PadOp):
            return
        batch, (top, bottom), (left, right), channels = pad.margins()
        if batch == channels == (0, 0):
            window = op.window.data
            margins = tuple(
                own + more for own, more in zip(window.pad, (top, left, bottom, right), strict=True)
            )
            op.operands[0], op.window = pad.input, WindowAttr(replace(window, pad=margins))
            rewriter.notify_op_modified(op)


class FoldClampIntoProducer(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ConvertOp, rewriter: PatternRewriter) -> None:
        producer = op.input.owner
        if not (op.only_clamps() and isinstance(producer, ArithmeticOp) and op.input.has_one_use()):
            return
        if producer.mixes_floats_and_integers():
            return  # QUANTIZE has no fused activation, while an NPU can clamp on its own
        # Clamping the producer's own limits is right even where the two ranges do not meet.
        before = producer.bounds()
        after = [min(max(limit, op.bounds()[0]), op.bounds()[1]) for limit in before]
        changed = {
            key: new for key, old, new in zip(("min", "max"), before, after, strict=True) if new != old
        }
        producer.output = OutputAttr(replace(producer.output.data, **changed))
        rewriter.replace(op, [], [op.input])


class DropIdleConvert(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ConvertOp, rewriter: PatternRewriter) -> None:
        if op.only_clamps() and op.bounds() == value_range(dtype_of(op.result)):
            rewriter.replace(op, [], [op.input])


PATTERNS = FoldConstants(), FoldPadIntoWindow(), DropIdleConvert(), FoldClampIntoProducer()
