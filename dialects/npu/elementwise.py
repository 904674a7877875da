"""Operators whose every result element depends on one element of each operand."""

from __future__ import annotations

from enum import StrEnum

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_attr_definition, irdl_op_definition, operand_def, prop_def

from rabbet.dialects.boxes import EVERYTHING, Box, Reach, Shape, slices
from rabbet.dialects.npu.base import OUTPUT, TYPES, ArithmeticOp, NpuOp, Output, OutputAttr
from rabbet.dialects.npu.types import Array, shape_of, tensor_type
from rabbet.dialects.record import Record, RecordAttr


class ElementwiseOp(NpuOp):
    """Operands have the result's rank, and an axis of size 1 broadcasts."""

    def result_shape(self) -> Shape:
        return np.broadcast_shapes(*map(shape_of, self.operands))

    def reach(self, operand: int) -> tuple[Reach, ...]:
        sizes = zip(shape_of(self.operands[operand]), shape_of(self.result), strict=True)
        return tuple(Reach(axis) if own == full else EVERYTHING for axis, (own, full) in enumerate(sizes))

    def evaluate_box(self, box: Box, *operands: Array) -> Array:
        shape = shape_of(self.result)
        return self.evaluate(*(np.broadcast_to(operand, shape)[slices(box)] for operand in operands))


class BinaryOp(ElementwiseOp, ArithmeticOp):
    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    assembly_format = "operands" + OUTPUT + TYPES

    def __init__(
        self, lhs: SSAValue, rhs: SSAValue, element: Attribute, output: Output | None = None
    ) -> None:
        super().__init__(
            operands=[lhs, rhs],
            result_types=[tensor_type(np.broadcast_shapes(shape_of(lhs), shape_of(rhs)), element)],
            properties={"output": OutputAttr(output or Output())},
        )


@irdl_op_definition
class AddOp(BinaryOp):
    """`lhs + rhs`."""

    name = "npu.add"


@irdl_op_definition
class SubOp(BinaryOp):
    """`lhs - rhs`."""

    name = "npu.sub"


@irdl_op_definition
class MulOp(BinaryOp):
    """`lhs * rhs`."""

    name = "npu.mul"


@irdl_op_definition
class MinimumOp(BinaryOp):
    """The smaller of two elements."""

    name = "npu.minimum"


@irdl_op_definition
class MaximumOp(BinaryOp):
    """The larger of two elements."""

    name = "npu.maximum"


@irdl_op_definition
class SquaredDifferenceOp(BinaryOp):
    """`(lhs - rhs) ** 2`."""

    name = "npu.squared_difference"


@irdl_op_definition
class PReluOp(BinaryOp):
    """`lhs` where that is not negative, and `lhs * rhs` elsewhere."""

    name = "npu.prelu"


class UnaryOp(ElementwiseOp):
    input = operand_def(TensorType)


@irdl_op_definition
class ConvertOp(UnaryOp, ArithmeticOp):
    """The same real number in another element type, clamped: quantise, dequantise, requantise or ReLU."""

    name = "npu.convert"
    assembly_format = "operands" + OUTPUT + TYPES

    def __init__(self, input: SSAValue, element: Attribute, output: Output | None = None) -> None:
        super().__init__(
            operands=[input],
            result_types=[tensor_type(shape_of(input), element)],
            properties={"output": OutputAttr(output or Output())},
        )


class Curve(StrEnum):
    ABS = "abs"
    ELU = "elu"
    EXP = "exp"
    GELU = "gelu"
    GELU_TANH = "gelu_tanh"
    HARD_SWISH = "hard_swish"
    LEAKY_RELU = "leaky_relu"
    LOG = "log"
    LOGISTIC = "logistic"
    NEG = "neg"
    RSQRT = "rsqrt"
    SQRT = "sqrt"
    TANH = "tanh"


class Activation(Record, frozen=True):
    curve: Curve
    alpha: float = 0.0
    """The slope of `leaky_relu` below zero."""


@irdl_attr_definition
class ActivationAttr(RecordAttr[Activation]):
    name = "npu.activation"
    record = Activation


@irdl_op_definition
class ActivateOp(UnaryOp):
    """A named function of one real number."""

    name = "npu.activate"
    activation = prop_def(ActivationAttr)
    assembly_format = "operands $activation" + TYPES

    def __init__(self, input: SSAValue, activation: Activation, element: Attribute) -> None:
        super().__init__(
            operands=[input],
            result_types=[tensor_type(shape_of(input), element)],
            properties={"activation": ActivationAttr(activation)},
        )
