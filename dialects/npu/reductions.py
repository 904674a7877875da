"""Operators that combine all the elements along some axes."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import FloatAttr, TensorType, f32
from xdsl.ir import Attribute, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def

from rabbet.dialects.boxes import EVERYTHING, Reach, Shape
from rabbet.dialects.npu.base import OUTPUT, TYPES, ArithmeticOp, Ints, NpuOp, Output, OutputAttr, ints
from rabbet.dialects.npu.types import shape_of, tensor_type


class ReduceOp(ArithmeticOp):
    """The reduced axes stay, with size 1."""

    input = operand_def(TensorType)
    axes = prop_def(Ints)
    assembly_format = "operands `over` $axes" + OUTPUT + TYPES

    def __init__(
        self, input: SSAValue, axes: Sequence[int], element: Attribute, output: Output | None = None
    ) -> None:
        super().__init__(
            operands=[input],
            result_types=[tensor_type(_reduced(shape_of(input), axes), element)],
            properties={"axes": ints(sorted(axes)), "output": OutputAttr(output or Output())},
        )

    def result_shape(self) -> Shape:
        return _reduced(shape_of(self.input), self.axes.get_values())

    def reach(self, operand: int) -> tuple[Reach, ...]:
        axes = self.axes.get_values()
        return tuple(EVERYTHING if axis in axes else Reach(axis) for axis in range(len(shape_of(self.input))))


def _reduced(shape: Shape, axes: Sequence[int]) -> Shape:
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape))


@irdl_op_definition
class MeanOp(ReduceOp):
    """The mean over some axes."""

    name = "npu.mean"


@irdl_op_definition
class SumOp(ReduceOp):
    """The sum over some axes."""

    name = "npu.sum"


@irdl_op_definition
class ReduceMaxOp(ReduceOp):
    """The largest element over some axes."""

    name = "npu.reduce_max"


@irdl_op_definition
class ArgMaxOp(ReduceOp):
    """The first index of the largest element along one axis."""

    name = "npu.arg_max"


@irdl_op_definition
class SoftmaxOp(NpuOp):
    """`exp(beta * x)` divided by its sum along the last axis."""

    name = "npu.softmax"
    input = operand_def(TensorType)
    beta = prop_def(FloatAttr, default_value=FloatAttr(1.0, f32))
    assembly_format = "operands (`beta` $beta^)?" + TYPES

    def __init__(self, input: SSAValue, element: Attribute, beta: float = 1.0) -> None:
        super().__init__(
            operands=[input],
            result_types=[tensor_type(shape_of(input), element)],
            properties={"beta": FloatAttr(beta, f32)},
        )

    def result_shape(self) -> Shape:
        return shape_of(self.input)

    def reach(self, operand: int) -> tuple[Reach, ...]:
        return *map(Reach, range(len(shape_of(self.input)) - 1)), EVERYTHING
