"""Emits npu operators with numpy's manners: arrays become constants, and ranks broadcast."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import f32
from xdsl.ir import SSAValue

from rabbet.dialects.boxes import Shape, even_runs
from rabbet.dialects.npu.base import ConstOp, NpuOp, Output
from rabbet.dialects.npu.elementwise import ActivateOp, Activation, AddOp, BinaryOp, ConvertOp, Curve, MulOp
from rabbet.dialects.npu.movement import ConcatOp, ReshapeOp, SliceOp, TransposeOp
from rabbet.dialects.npu.types import Array, dtype_of, element_of, is_float, shape_of
from rabbet.dialects.npu.weighted import FullyConnectedOp
from rabbet.errors import RabbetError
from rabbet.frontend.appender import Appender

Tensor = SSAValue | Array
"""What an ONNX name stands for: a value of the program, or an array known at compile time."""

STORABLE = {np.dtype(name) for name in "float32 int8 uint8 int16 uint16 int32 int64 bool".split()}  # noqa: SIM905


class Unsupported(RabbetError):
    """A node that is valid ONNX, but that the npu dialect cannot say."""


def refuse_unless(condition: object, what: str) -> None:
    if not condition:
        raise Unsupported(what)


def shape(tensor: Tensor) -> Shape:
    return shape_of(tensor) if isinstance(tensor, SSAValue) else tensor.shape


@dataclass
class Builder:
    appender: Appender
    layer: str

    def emit(self, op: NpuOp) -> SSAValue:
        return self.appender.add(op, self.layer)

    def value(self, tensor: Tensor | float) -> SSAValue:
        if isinstance(tensor, SSAValue):
            return tensor
        array = np.asarray(tensor, np.float32 if isinstance(tensor, float | int) else None)
        refuse_unless(array.dtype in STORABLE, f"a tensor of {array.dtype}")
        return self.emit(ConstOp(array))

    def real(self, tensor: Tensor | float) -> SSAValue:
        """An operand of arithmetic. ONNX's integers wrap where the dialect's saturate, so only floats do."""
        value = self.value(tensor)
        refuse_unless(is_float(value), f"arithmetic on {dtype_of(value)}")
        return value

    def reshape(self, x: SSAValue, sizes: Sequence[int]) -> SSAValue:
        """One size may be -1."""
        rest = math.prod(shape_of(x)) // max(1, abs(math.prod(sizes)))
        sizes = tuple(rest if size == -1 else size for size in sizes)
        return x if sizes == shape_of(x) else self.emit(ReshapeOp(x, sizes))

    def with_rank(self, x: SSAValue, rank: int) -> SSAValue:
        return self.reshape(x, (1,) * (rank - len(shape_of(x))) + shape_of(x))

    def transpose(self, x: SSAValue, order: Sequence[int]) -> SSAValue:
        return x if list(order) == list(range(len(shape_of(x)))) else self.emit(TransposeOp(x, order))

    def move_axis(self, x: SSAValue, source: int, destination: int) -> SSAValue:
        order = list(range(len(shape_of(x))))
        order.insert(destination % len(order), order.pop(source))
        return self.transpose(x, order)

    def slice(self, x: SSAValue, picks: dict[int, range]) -> SSAValue:
        """The elements at `picks[axis]` along some axes, and all of them along the others."""
        whole = [range(size) for size in shape_of(x)]
        ranges = [picks.get(axis, everything) for axis, everything in enumerate(whole)]
        if ranges == whole:
            return x
        steps = [pick.step if len(pick) > 1 else 1 for pick in ranges]
        return self.emit(SliceOp(x, [pick.start for pick in ranges], [len(pick) for pick in ranges], steps))

    def split(self, x: SSAValue, axis: int, parts: int) -> list[SSAValue]:
        size = shape_of(x)[axis] // parts
        return [self.slice(x, {axis: range(part * size, (part + 1) * size)}) for part in range(parts)]

    def concat(self, pieces: Sequence[SSAValue], axis: int) -> SSAValue:
        return pieces[0] if len(pieces) == 1 else self.emit(ConcatOp(pieces, axis))

    def take(self, x: SSAValue, indices: Sequence[int], axis: int) -> SSAValue:
        """Elements in any order along an axis, as one slice for each evenly spaced run."""
        runs = even_runs(indices)
        pieces = {run: self.slice(x, {axis: run}) for run in dict.fromkeys(runs)}
        return self.concat([pieces[run] for run in runs], axis)

    def aligned(self, lhs: Tensor | float, rhs: Tensor | float) -> tuple[SSAValue, SSAValue]:
        """Two operands of arithmetic, at one rank."""
        left, right = self.real(lhs), self.real(rhs)
        rank = max(len(shape_of(left)), len(shape_of(right)))
        return self.with_rank(left, rank), self.with_rank(right, rank)

    def binary(self, kind: type[BinaryOp], lhs: Tensor | float, rhs: Tensor | float) -> SSAValue:
        return self.emit(kind(*self.aligned(lhs, rhs), f32))

    def add(self, lhs: Tensor | float, rhs: Tensor | float) -> SSAValue:
        return self.binary(AddOp, lhs, rhs)

    def mul(self, lhs: Tensor | float, rhs: Tensor | float) -> SSAValue:
        return self.binary(MulOp, lhs, rhs)

    def activate(self, x: SSAValue, curve: Curve, alpha: float = 0.0) -> SSAValue:
        return self.emit(ActivateOp(self.real(x), Activation(curve, alpha), f32))

    def clamp(self, x: SSAValue, low: float | None, high: float | None) -> SSAValue:
        return self.emit(ConvertOp(x, element_of(x), Output(min=low, max=high)))

    def zero_bias(self, channels: int) -> SSAValue:
        return self.value(np.zeros(channels, np.float32))

    def dense(self, x: SSAValue, weights: SSAValue) -> SSAValue:
        """The product with `[outputs, inputs]` weights."""
        bias = self.zero_bias(shape_of(weights)[0])
        return self.emit(FullyConnectedOp(self.real(x), self.real(weights), bias, f32))

    def to_nhwc(self, x: SSAValue) -> SSAValue:
        """From NCHW, or from NCW as an image of one row."""
        refuse_unless(len(shape_of(x)) in (3, 4), f"a window over {len(shape_of(x)) - 2} axes")
        x = self.move_axis(x, 1, -1)
        batch, *pixels, channels = shape_of(x)
        return self.reshape(x, (batch, *[1, *pixels][-2:], channels))

    def from_nhwc(self, x: SSAValue, rank: int) -> SSAValue:
        """The inverse of `to_nhwc`, for a tensor that had `rank` axes."""
        return self.move_axis(self.reshape(x, (shape_of(x)[0], *shape_of(x)[1 - rank :])), -1, 1)
