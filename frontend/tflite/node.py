"""What the importer of one operator works with: its operands, its options and a block to build in."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.utils.exceptions import VerifyException

from rabbet.dialects.boxes import Shape
from rabbet.dialects.npu.arithmetic import UNIT, quantize
from rabbet.dialects.npu.base import ConstOp, NpuOp, Output, constant_of
from rabbet.dialects.npu.capacity import require_size
from rabbet.dialects.npu.elementwise import ConvertOp
from rabbet.dialects.npu.movement import ConcatOp, ReshapeOp, SliceOp
from rabbet.dialects.npu.types import Array, dtype_of, element_of, quantization_of, shape_of
from rabbet.dialects.verifying import require
from rabbet.errors import RabbetError
from rabbet.frontend.appender import Appender
from rabbet.frontend.tflite.model import ABSENT, Model, Operator, Tensor

ACTIVATION_RANGES: dict[int, tuple[float | None, float | None]] = {
    0: (None, None),
    1: (0.0, None),
    2: (-1.0, 1.0),
    3: (0.0, 6.0),
}
"""What each fused activation of the schema clamps to: NONE, RELU, RELU_N1_TO_1 and RELU6."""


class Unmodelled(Exception):
    """No `npu` operators give this operator's exact result, so it stays opaque."""


def clamp_to(limits: tuple[float | None, float | None], element: Attribute) -> Output:
    """Real limits as the output stage of a result with this element type."""
    low, high = (None if real is None else quantize(real, quantization_of(element)).item() for real in limits)
    return Output(low, high)


@dataclass
class Graph:
    """A model, part of the way through its import."""

    model: Model
    appender: Appender = field(default_factory=Appender)
    values: dict[int, SSAValue] = field(default_factory=dict)
    """By tensor index."""
    states: dict[str, tuple[SSAValue, SSAValue]] = field(default_factory=dict)
    """By name, the argument that brings each state in and its latest value."""
    handles: dict[int, str] = field(default_factory=dict)
    """The names of resource variables, by the index of a tensor that refers to one."""

    @property
    def block(self) -> Block:
        return self.appender.block

    def tensor(self, index: int) -> Tensor:
        """A tensor that the `npu` dialect can describe."""
        tensor = self.model.tensors[index]
        if isinstance(tensor.element, str):
            raise RabbetError(f"tensor {tensor.name!r} holds {tensor.element}, which rabbet does not support")
        try:
            require_size(tensor.shape)
        except VerifyException as error:
            raise RabbetError(f"tensor {tensor.name!r} is too large: {error}") from None
        return tensor

    def value(self, index: int) -> SSAValue:
        if index not in self.values:
            tensor = self.tensor(index)
            if tensor.is_variable:
                return self.state(self.variable_name(index), tensor.type)
            if tensor.data is None:
                raise RabbetError(
                    f"tensor {tensor.name!r} is read before it is written: the graph is cyclic or incomplete"
                )
            self.values[index] = self.add(ConstOp(tensor.data, element_of(tensor.type)), tensor.name)
        return self.values[index]

    def variable_name(self, index: int) -> str:
        """The name of a variable tensor, made unique: converters repeat names."""
        name = self.model.tensors[index].name
        return name if sum(tensor.name == name for tensor in self.model.tensors) == 1 else f"{name}_{index}"

    def state(self, name: str, tensor_type: Attribute) -> SSAValue:
        if name not in self.states:
            argument = self.block.insert_arg(tensor_type, len(self.block.args))
            self.states[name] = argument, argument
        return self.states[name][1]

    def set_state(self, name: str, value: SSAValue) -> None:
        before = self.state(name, value.type)
        require(before.type == value.type, f"state {name!r} holds {before.type}, not {value.type}")
        self.states[name] = self.states[name][0], value

    def add(self, op: NpuOp, layer: str) -> SSAValue:
        return self.appender.add(op, layer)


@dataclass
class Node:
    graph: Graph
    operator: Operator

    @property
    def name(self) -> str:
        """TFLite names tensors and not operators, so a layer goes by its first result."""
        return (
            self.graph.model.tensors[self.operator.outputs[0]].name
            if self.operator.outputs
            else self.operator.title
        )

    def has_input(self, position: int) -> bool:
        return position < len(self.operator.inputs) and self.operator.inputs[position] != ABSENT

    def input_tensor(self, position: int) -> Tensor:
        require(self.has_input(position), f"input {position} is missing")
        return self.graph.tensor(self.operator.inputs[position])

    def input(self, position: int = 0) -> SSAValue:
        self.input_tensor(position)
        return self.graph.value(self.operator.inputs[position])

    def inputs(self) -> list[SSAValue]:
        return [self.input(position) for position in range(len(self.operator.inputs))]

    def constant(self, position: int) -> Array:
        """An input that must be known now."""
        data = self.input_tensor(position).data
        if data is None and (data := constant_of(self.input(position))) is None:
            raise Unmodelled
        return data

    def integers(self, position: int) -> list[int]:
        return [int(number) for number in self.constant(position).ravel()]

    def option(self, name: str, default: Any = 0) -> Any:
        return self.operator.options.get(name, default)

    def result(self, position: int = 0) -> Tensor:
        require(position < len(self.operator.outputs), f"result {position} is missing")
        return self.graph.tensor(self.operator.outputs[position])

    @property
    def element(self) -> Attribute:
        return element_of(self.result().type)

    def fused_activation(self) -> Output:
        if (limits := ACTIVATION_RANGES.get(self.option("FusedActivationFunction"))) is None:
            raise Unmodelled
        return clamp_to(limits, self.element)

    def add(self, op: NpuOp) -> SSAValue:
        return self.graph.add(op, self.name)

    def filled(self, shape: Shape, value: Any, element: Attribute) -> SSAValue:
        require_size(shape)
        return self.add(ConstOp(np.full(shape, value), element))

    def reshape(self, value: SSAValue, shape: Sequence[int]) -> SSAValue:
        if shape_of(value) == tuple(shape):
            return value
        if (data := constant_of(value)) is not None and quantization_of(value).axis is None:
            return self.add(ConstOp(data.reshape(shape), element_of(value)))
        return self.add(ReshapeOp(value, shape))

    def with_one_rank(self, *values: SSAValue) -> list[SSAValue]:
        """The values, with leading axes of size 1 added to those of lower rank."""
        rank = max(len(shape_of(value)) for value in values)
        return [self.reshape(v, (1,) * (rank - len(shape_of(v))) + shape_of(v)) for v in values]

    def take(self, value: SSAValue, axis: int, indices: range) -> SSAValue:
        """A slice along one axis."""
        walks = [indices if index == axis else range(size) for index, size in enumerate(shape_of(value))]
        return self.slice(value, walks)

    def slice(self, value: SSAValue, walks: Sequence[range]) -> SSAValue:
        return self.add(
            SliceOp(value, [w.start for w in walks], [len(w) for w in walks], [w.step for w in walks])
        )

    def join(self, pieces: Sequence[SSAValue], axis: int) -> SSAValue:
        return pieces[0] if len(pieces) == 1 else self.add(ConcatOp(pieces, axis))

    def relabel(self, value: SSAValue, element: Attribute) -> SSAValue:
        """The same codes under another scale, as from a kernel that copies them whatever the types say."""
        if element_of(value) == element:
            return value
        if (data := constant_of(value)) is not None and dtype_of(value) == dtype_of(element):
            return self.add(ConstOp(data, element))
        source, target = quantization_of(value), quantization_of(element)
        if (source.storage, source.zero_points) != (target.storage, target.zero_points):
            raise Unmodelled
        return self.add(ConvertOp(value, element, Output.scaled_by(UNIT)))


def axis_of(value: SSAValue, axis: int, extra: int = 0) -> int:
    """An axis counted from the front. `extra` axes are about to be added."""
    rank = len(shape_of(value)) + extra
    require(-rank <= axis < rank, f"rank {rank} has no axis {axis}")
    return axis % rank


Importer = Callable[[Node], SSAValue | Sequence[SSAValue]]
"""Gives an operator's results, leaving it to the caller to drop axes of size 1 and to relabel."""

IMPORTERS: dict[str, Importer] = {}


def imports(*builtins: str) -> Callable[[Importer], Importer]:
    def register(importer: Importer) -> Importer:
        IMPORTERS.update(dict.fromkeys(builtins, importer))
        return importer

    return register
