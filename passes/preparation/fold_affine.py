"""Folds a scale or a shift per channel into the layer before it."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern
from xdsl.rewriter import InsertPoint

from rabbet.dialects.npu.base import Output
from rabbet.dialects.npu.elementwise import AddOp, MulOp, SubOp
from rabbet.dialects.npu.types import Array, is_float, quantized, shape_of
from rabbet.dialects.npu.weighted import WeightedOp
from rabbet.passes.npu.rebuilding import axis_after, rebuilt, trace_back
from rabbet.passes.preparation.stored_constants import MoveConstant, Stored
from rabbet.passes.rewriting import apply_patterns


@dataclass(frozen=True)
class Affine:
    """`gain * input + offset`, with constants of the input's rank."""

    input: SSAValue
    gain: Array
    offset: Array

    @classmethod
    def of(cls, op: object) -> Affine | None:
        """What a float operator with one constant operand computes, if it has this form."""
        if not isinstance(op, AddOp | SubOp | MulOp) or not is_float(op.result) or op.output.data != Output():
            return None
        for x, other in ((op.lhs, op.rhs), (op.rhs, op.lhs)):
            if (constant := Stored.of(other)) is None or shape_of(x) != shape_of(op.result):
                continue
            reals = constant.reals()
            if isinstance(op, MulOp):
                return cls(x, reals, np.zeros_like(reals))
            if isinstance(op, AddOp):
                return cls(x, np.ones_like(reals), reals)
            sign = 1 if x is op.lhs else -1
            return cls(x, np.full_like(reals, sign), -sign * reals)
        return None

    def after(self, inner: Affine) -> Affine:
        return Affine(inner.input, self.gain * inner.gain, self.gain * inner.offset + self.offset)

    def varying_axes(self) -> set[int]:
        sizes = np.broadcast_shapes(self.gain.shape, self.offset.shape)
        return {axis for axis, size in enumerate(sizes) if size > 1}


def channel_affine(op: object) -> Affine | None:
    """A scale or a shift that varies along one axis at most."""
    affine = Affine.of(op)
    return affine if affine and len(affine.varying_axes()) <= 1 else None


class FoldIntoWeights(RewritePattern):
    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if (affine := Affine.of(op)) is None:
            return
        source, moves = trace_back(affine.input)
        layer = source.owner
        if not isinstance(layer, WeightedOp) or layer.output.data != Output():
            return
        if not all(step.result.has_one_use() for step in (layer, *moves)):
            return
        channel_axis = axis_after(moves, len(shape_of(source)) - 1)
        weights, bias = Stored.of(layer.weights), Stored.of(layer.bias)
        if weights is None or bias is None or not affine.varying_axes() <= {channel_axis}:
            return
        if weights.quantization.axis not in (None, layer.channel_axis()):
            return

        gain, offset = affine.gain.ravel(), affine.offset.ravel()
        rewriter.insertion_point = InsertPoint.before(layer)
        operands = (
            layer.input,
            layer.weights
            if (gain == 1).all()
            else _scaled(weights, gain, layer.channel_axis()).emit(rewriter),
            Stored.floats(bias.reals() * gain + offset).emit(rewriter),
        )
        rewriter.replace(op, [], [affine.input])
        rewriter.replace(layer, rebuilt(layer, operands))


def _scaled(weights: Stored, gain: Array, axis: int) -> Stored:
    """Quantised weights take the gain in their scales, so nothing is rounded again."""
    spread = (-1, *[1] * (weights.codes.ndim - 1 - axis))
    if not weights.dequantized:
        return Stored.floats(weights.codes * gain.reshape(spread))
    q = weights.quantization
    scales, zero_points, sign = np.broadcast_arrays(q.scales, q.zero_points, np.sign(gain).astype(int))
    codes, zero_points = weights.codes * sign.reshape(spread), zero_points * sign
    # Negating the least code overflows. Lowering the channel's codes and zero point by one keeps it exact.
    others = tuple(index for index in range(codes.ndim) if index != axis or len(sign) == 1)
    overflows = np.maximum(codes.max(others), zero_points) > np.iinfo(q.storage).max
    element = quantized(q.storage, scales * np.where(sign, abs(gain), 1), zero_points - overflows, axis)
    return replace(weights, codes=codes - overflows.reshape(spread), element=element)


@dataclass(frozen=True)
class FoldAffine(ModulePass):
    """Folds bias additions and batch normalisation into the float convolution or product before them."""

    name = "fold-affine"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_patterns(op, MoveConstant(), FoldIntoWeights())
