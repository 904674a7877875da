"""Constants as QDQ graphs hold them: floats, or codes that may be dequantised on the spot."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from xdsl.builder import Builder
from xdsl.dialects.builtin import f32
from xdsl.ir import Attribute, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from rabbet.dialects.npu.arithmetic import along_axis, centered
from rabbet.dialects.npu.base import ConstOp, Output
from rabbet.dialects.npu.elementwise import ConvertOp
from rabbet.dialects.npu.movement import ReshapeOp, SliceOp, TransposeOp
from rabbet.dialects.npu.types import Array, Quantization, element_of, is_float, quantization_of, quantized
from rabbet.passes.npu.rebuilding import axis_after, emit


@dataclass(frozen=True)
class Stored:
    codes: Array
    element: Attribute
    dequantized: bool = False
    """Whether users see floats."""

    @classmethod
    def of(cls, value: SSAValue) -> Stored | None:
        op = value.owner
        if isinstance(op, ConstOp):
            return cls(op.evaluate(), element_of(value))
        if not (isinstance(op, ConvertOp) and is_float(value) and op.output.data == Output()):
            return None
        inner = cls.of(op.input) if isinstance(op.input.owner, ConstOp) else None
        return inner and replace(inner, dequantized=not is_float(inner.element))

    @classmethod
    def floats(cls, reals: Array) -> Stored:
        return cls(np.asarray(reals, np.float32), f32)

    @property
    def quantization(self) -> Quantization:
        return quantization_of(self.element)

    def reals(self) -> Array:
        """In double precision, which holds 32-bit codes exactly."""
        q = self.quantization
        return np.asarray(centered(self.codes, q) * along_axis(q.scales, q, self.codes.ndim), float)

    def with_channels(self, codes: Array, axis: int, channels: Array | slice = slice(None)) -> Stored:
        """Other codes, whose `axis` holds some of these channels. Their scales go with them."""
        q = self.quantization
        if q.axis is None:
            return replace(self, codes=codes)
        element = quantized(q.storage, np.array(q.scales)[channels], np.array(q.zero_points)[channels], axis)
        return replace(self, codes=codes, element=element)

    def take(self, indices: Array, axis: int) -> Stored:
        own = self.quantization.axis
        codes = self.codes.take(indices, axis)
        return self.with_channels(codes, axis, indices) if own == axis else replace(self, codes=codes)

    def emit(self, builder: Builder) -> SSAValue:
        codes = emit(builder, ConstOp(self.codes, self.element))
        return emit(builder, ConvertOp(codes, f32)) if self.dequantized else codes


class MoveConstant(RewritePattern):
    """Reshapes, transposes or slices a constant now. Quantised weights stay quantised."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ReshapeOp | TransposeOp | SliceOp, rewriter: PatternRewriter) -> None:
        if (constant := Stored.of(op.input)) is None:
            return
        codes, axis = op.evaluate(constant.codes), constant.quantization.axis
        if axis is None:
            moved = replace(constant, codes=codes)
        elif isinstance(op, SliceOp):
            channels = op.start.get_values()[axis] + op.step.get_values()[axis] * np.arange(codes.shape[axis])
            moved = constant.with_channels(codes, axis, channels)
        elif (new_axis := axis_after([op], axis)) is not None:
            moved = constant.with_channels(codes, new_axis)
        else:
            return
        rewriter.replace(op, [], [moved.emit(rewriter)])
