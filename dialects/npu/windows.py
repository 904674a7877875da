"""Operators that slide a window over an NHWC tensor, and matrix products."""

from __future__ import annotations

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_attr_definition, irdl_op_definition, operand_def, prop_def

from rabbet.dialects.boxes import EVERYTHING, Reach, Shape
from rabbet.dialects.npu.base import OUTPUT, TYPES, ArithmeticOp, Output, OutputAttr
from rabbet.dialects.npu.types import element_of, shape_of, tensor_type
from rabbet.dialects.record import Record, RecordAttr


class Window(Record, frozen=True):
    """Pairs are height, width. Padding is top, left, bottom, right, and stands for real zero."""

    size: tuple[int, int] = (1, 1)
    stride: tuple[int, int] = (1, 1)
    dilation: tuple[int, int] = (1, 1)
    pad: tuple[int, int, int, int] = (0, 0, 0, 0)

    def span(self, axis: int) -> int:
        """The size after dilation."""
        return (self.size[axis] - 1) * self.dilation[axis] + 1

    def result_shape(self, shape: Shape, channels: int) -> Shape:
        height, width = (
            (shape[1 + axis] + self.pad[axis] + self.pad[2 + axis] - self.span(axis)) // self.stride[axis] + 1
            for axis in range(2)
        )
        return shape[0], height, width, channels

    def reach(self, channels: Reach) -> tuple[Reach, ...]:
        rows, columns = (
            Reach(1 + axis, self.stride[axis], -self.pad[axis], self.span(axis)) for axis in range(2)
        )
        return Reach(0), rows, columns, channels


@irdl_attr_definition
class WindowAttr(RecordAttr[Window]):
    name = "npu.window"
    record = Window


class WeightedOp(ArithmeticOp):
    """Sums products of an input and weights, and adds a bias in the units of those products."""

    input = operand_def(TensorType)
    weights = operand_def(TensorType)
    bias = operand_def(TensorType)


class ConvolutionOp(WeightedOp):
    window = prop_def(WindowAttr)
    assembly_format = "operands `window` `` $window" + OUTPUT + TYPES

    def __init__(
        self,
        input: SSAValue,
        weights: SSAValue,
        bias: SSAValue,
        window: Window,
        element: Attribute,
        output: Output | None = None,
    ) -> None:
        shape = self.convolved_shape(shape_of(input), window, shape_of(bias)[0])
        super().__init__(
            operands=[input, weights, bias],
            result_types=[tensor_type(shape, element)],
            properties={"window": WindowAttr(window), "output": OutputAttr(output or Output())},
        )

    @staticmethod
    def convolved_shape(shape: Shape, window: Window, channels: int) -> Shape:
        return window.result_shape(shape, channels)

    def result_shape(self) -> Shape:
        return self.convolved_shape(shape_of(self.input), self.window.data, shape_of(self.bias)[0])


@irdl_op_definition
class ConvOp(ConvolutionOp):
    """Convolution. Weights are `[outputs, height, width, inputs per group]`."""

    name = "npu.conv"

    def reach(self, operand: int) -> tuple[Reach, ...]:
        return [self.window.data.reach(EVERYTHING), (Reach(3), *[EVERYTHING] * 3), (Reach(3),)][operand]


@irdl_op_definition
class DepthwiseOp(ConvolutionOp):
    """Convolution of each channel alone. Weights are `[1, height, width, channels * multiplier]`."""

    name = "npu.depthwise"

    def reach(self, operand: int) -> tuple[Reach, ...]:
        channels = Reach(3, divisor=shape_of(self.result)[3] // shape_of(self.input)[3])
        return [self.window.data.reach(channels), (*[EVERYTHING] * 3, Reach(3)), (Reach(3),)][operand]


@irdl_op_definition
class TransposedConvOp(ConvolutionOp):
    """Scatters each input pixel through `[outputs, height, width, inputs]` weights.

    The window's padding is cropped from the result; where it is negative, the result grows.
    """

    name = "npu.transposed_conv"

    @staticmethod
    def convolved_shape(shape: Shape, window: Window, channels: int) -> Shape:
        height, width = (
            (shape[1 + axis] - 1) * window.stride[axis]
            + window.span(axis)
            - window.pad[axis]
            - window.pad[2 + axis]
            for axis in range(2)
        )
        return shape[0], height, width, channels


@irdl_op_definition
class FullyConnectedOp(WeightedOp):
    """Multiplies the last axis by `[outputs, inputs]` weights."""

    name = "npu.fully_connected"
    assembly_format = "operands" + OUTPUT + TYPES

    def __init__(
        self,
        input: SSAValue,
        weights: SSAValue,
        bias: SSAValue,
        element: Attribute,
        output: Output | None = None,
    ) -> None:
        super().__init__(
            operands=[input, weights, bias],
            result_types=[tensor_type((*shape_of(input)[:-1], shape_of(weights)[0]), element)],
            properties={"output": OutputAttr(output or Output())},
        )

    def result_shape(self) -> Shape:
        return *shape_of(self.input)[:-1], shape_of(self.weights)[0]


@irdl_op_definition
class MatMulOp(ArithmeticOp):
    """`[..., m, k]` times `[..., k, n]`. The ranks are equal, and leading axes of size 1 broadcast."""

    name = "npu.matmul"
    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    assembly_format = "operands" + OUTPUT + TYPES

    def __init__(
        self, lhs: SSAValue, rhs: SSAValue, element: Attribute, output: Output | None = None
    ) -> None:
        super().__init__(
            operands=[lhs, rhs],
            result_types=[tensor_type(_product_shape(shape_of(lhs), shape_of(rhs)), element)],
            properties={"output": OutputAttr(output or Output())},
        )

    def result_shape(self) -> Shape:
        return _product_shape(shape_of(self.lhs), shape_of(self.rhs))


def _product_shape(lhs: Shape, rhs: Shape) -> Shape:
    return *np.broadcast_shapes(lhs[:-2], rhs[:-2]), lhs[-2], rhs[-1]


class PoolOp(ArithmeticOp):
    """Pooling keeps the element type. Padding takes no part: an average divides by the real taps."""

    input = operand_def(TensorType)
    window = prop_def(WindowAttr)
    assembly_format = "operands `window` `` $window" + OUTPUT + TYPES

    def __init__(self, input: SSAValue, window: Window, output: Output | None = None) -> None:
        shape = shape_of(input)
        super().__init__(
            operands=[input],
            result_types=[tensor_type(window.result_shape(shape, shape[3]), element_of(input))],
            properties={"window": WindowAttr(window), "output": OutputAttr(output or Output())},
        )

    def result_shape(self) -> Shape:
        shape = shape_of(self.input)
        return self.window.data.result_shape(shape, shape[3])

    def reach(self, operand: int) -> tuple[Reach, ...]:
        return self.window.data.reach(Reach(3))


@irdl_op_definition
class MaxPoolOp(PoolOp):
    """The largest element in each window."""

    name = "npu.max_pool"


@irdl_op_definition
class AvgPoolOp(PoolOp):
    """The mean of each window."""

    name = "npu.avg_pool"
