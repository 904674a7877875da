"""What every operator has: one result, a shape rule, a reach into each operand, and a meaning."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum

import numpy as np
from xdsl.dialects.builtin import (
    I64,
    BytesAttr,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    NameLoc,
    NoneAttr,
    StringAttr,
    TensorType,
    i64,
)
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure
from xdsl.utils.exceptions import VerifyException

from rabbet.dialects.boxes import EVERYTHING, Box, Reach, Shape, slices
from rabbet.dialects.npu.types import Array, dtype_of, plain_type, quantization_of, shape_of, tensor_type
from rabbet.dialects.record import Record, RecordAttr

Ints = DenseArrayBase[I64]
OUTPUT = " (`output` `` $output^)?"
TYPES = " attr-dict `:` functional-type(operands, results)"
"""How the text of every operator ends."""


def ints(values: Sequence[int]) -> Ints:
    return DenseArrayBase.from_list(i64, [int(value) for value in values])


def require(condition: object, message: str) -> None:
    if not condition:
        raise VerifyException(message)


def layer_location(name: str) -> NameLoc:
    return NameLoc(StringAttr(name), NoneAttr())


def layer_name(op: Operation) -> str:
    """What the user's model calls the layer that `op` came from."""
    return op.location.desc.data if isinstance(op.location, NameLoc) else op.name


class Rounding(StrEnum):
    """How `product / 2**shift` becomes an integer."""

    DOUBLE = "double"
    """TFLite Micro's: a rounding high multiply, then a rounding shift."""
    NATURAL = "natural"
    """Once, with ties upward."""
    TRUNCATE = "truncate"


class Output(Record, frozen=True):
    """The last steps of an arithmetic operator: rescale, add the zero point, clamp.

    Whatever is left out follows from the types, by TFLite Micro's rule for the operator.
    """

    min: int | float | None = None
    """A code of the result type, or a real number if that is float."""
    max: int | float | None = None
    rounding: Rounding | None = None
    multipliers: tuple[int, ...] = ()
    """With `shifts`, the factor `multiplier / 2**shift`: one, or one per channel."""
    shifts: tuple[int, ...] = ()


@irdl_attr_definition
class OutputAttr(RecordAttr[Output]):
    name = "npu.output"
    record = Output


class NpuOp(IRDLOperation):
    """An operator on whole tensors. Tiling, fusion and liveness know it only through `reach`."""

    result = result_def(TensorType)
    traits = traits_def(Pure())

    def result_shape(self) -> Shape:
        """The shape that the operands and properties imply."""
        return shape_of(self.result)

    def reach(self, operand: int) -> tuple[Reach, ...]:
        """For each axis of an operand, what an element of the result reads of it."""
        return (EVERYTHING,) * len(shape_of(self.operands[operand]))

    def evaluate(self, *operands: Array) -> Array:
        """The result, as stored codes or floats."""
        raise NotImplementedError

    def evaluate_box(self, box: Box, *operands: Array) -> Array:
        """Part of the result. The operands have their full shapes, but are valid only within reach."""
        return self.evaluate(*operands)[slices(box)]

    def verify_rules(self) -> None:
        """Checks what `result_shape` relies on, and the quantisation."""

    def verify_(self) -> None:
        shape, q = shape_of(self.result), quantization_of(self.result)
        require(all(size > 0 for size in shape), f"every size must be known and positive, not {list(shape)}")
        if q.axis is not None:
            fits = q.axis < len(shape) and shape[q.axis] == len(q.scales)
            require(fits, f"{len(q.scales)} scales do not match axis {q.axis} of {list(shape)}")
        self.verify_rules()
        expected = self.result_shape()
        require(
            shape == expected, f"the result has shape {list(shape)}, but the operands give {list(expected)}"
        )


class ArithmeticOp(NpuOp):
    """An operator that ends in an `Output` stage."""

    output = prop_def(OutputAttr, default_value=OutputAttr(Output()))


def dense(array: Array) -> DenseIntOrFPElementsAttr:
    """An array as an attribute, built from its bytes."""
    element = plain_type(array.dtype)
    data = np.asarray(array, dtype_of(element)).tobytes()
    return DenseIntOrFPElementsAttr(TensorType(element, array.shape), BytesAttr(data))


def array_of(attribute: DenseIntOrFPElementsAttr) -> Array:
    dtype = dtype_of(attribute.get_element_type())
    return np.frombuffer(attribute.data.data, dtype).reshape(attribute.get_shape())


@irdl_op_definition
class ConstOp(NpuOp):
    """A constant. The attribute holds the stored codes, and the result type says what they mean."""

    name = "npu.const"
    value = prop_def(DenseIntOrFPElementsAttr)
    assembly_format = "$value attr-dict `->` type($result)"

    def __init__(self, array: Array, element: Attribute | None = None) -> None:
        element = element or plain_type(array.dtype)
        value = dense(np.asarray(array, dtype_of(element)))
        super().__init__(result_types=[tensor_type(array.shape, element)], properties={"value": value})

    def result_shape(self) -> Shape:
        return self.value.get_shape()

    def evaluate(self, *operands: Array) -> Array:
        return array_of(self.value)

    def verify_rules(self) -> None:
        stored, wanted = dtype_of(self.value.get_element_type()), dtype_of(self.result)
        require(stored == wanted, f"the data is {stored}, but the result stores {wanted}")


def constant_of(value: SSAValue) -> Array | None:
    """The codes of a value, if it is a constant."""
    return value.owner.evaluate() if isinstance(value.owner, ConstOp) else None
