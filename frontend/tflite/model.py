"""A TFLite file as plain data. The reader fills it from bytes, and the writer turns it back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Attribute

from rabbet.dialects.boxes import Shape
from rabbet.dialects.npu.opaque import Option
from rabbet.dialects.npu.types import Array, tensor_type
from rabbet.frontend.tflite.schema import table_of

ABSENT = -1
"""The tensor index of an optional input that is left out."""
NPU_OPERATOR = "ethos-u"
"""The custom operator that hands a command stream to the driver."""


@dataclass
class Tensor:
    name: str
    shape: Shape
    element: Attribute | str
    """An `npu` element type, or the schema's name for a type that has none, such as RESOURCE."""
    data: Array | None = None
    is_variable: bool = False
    is_dynamic: bool = False
    """Whether a size other than the batch is left open."""

    @property
    def type(self) -> TensorType[Attribute]:
        assert isinstance(self.element, Attribute)
        return tensor_type(self.shape, self.element)


@dataclass
class Operator:
    builtin: str
    """The schema's name, such as CONV_2D or CUSTOM."""
    inputs: list[int]
    outputs: list[int]
    table: str = ""
    """The schema's name for the table of options, such as Conv2DOptions."""
    options: dict[str, Option] = field(default_factory=dict)
    """By the schema binding's names, such as StrideW."""
    version: int = 1
    custom_code: str = ""
    custom_options: bytes = b""
    intermediates: list[int] = field(default_factory=list)

    @classmethod
    def of(cls, builtin: str, inputs: Sequence[int], outputs: Sequence[int], **options: Option) -> Operator:
        """A builtin with its own table of options."""
        return cls(builtin, [*inputs], [*outputs], table_of(builtin) if options else "", options)

    @property
    def title(self) -> str:
        return self.custom_code or self.builtin

    @property
    def calls_npu(self) -> bool:
        return self.custom_code == NPU_OPERATOR


@dataclass
class Model:
    """The main subgraph, and what the file holds beside it."""

    tensors: list[Tensor] = field(default_factory=list)
    operators: list[Operator] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    metadata: dict[str, bytes] = field(default_factory=dict)
    subgraphs: list[Model] = field(default_factory=list)
    """The others, so subgraph `i` of the file is `subgraphs[i - 1]`."""

    def add_tensor(self, tensor: Tensor) -> int:
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def is_constant(self, tensor: int) -> bool:
        return self.tensors[tensor].data is not None and not self.tensors[tensor].is_variable

    def fed_inputs(self, operator: Operator) -> list[int]:
        """The inputs of an operator that are computed, or given by the caller."""
        present = [tensor for tensor in operator.inputs if tensor != ABSENT]
        return [t for t in present if self.tensors[t].data is None and not self.tensors[t].is_variable]

    def between(self, inputs: Sequence[int], outputs: Sequence[int]) -> Model:
        """The part of a model without resource variables that computes some tensors from others."""
        needed, operators = dict.fromkeys([*inputs, *outputs]), []
        for operator in reversed(self.operators):
            if any(tensor in needed and tensor not in inputs for tensor in operator.outputs):
                operators.append(operator)
                needed.update(dict.fromkeys([*operator.inputs, *operator.outputs, *operator.intermediates]))
        needed.pop(ABSENT, None)
        numbers = {old: new for new, old in enumerate(needed)} | {ABSENT: ABSENT}

        def renumber(tensors: Sequence[int]) -> list[int]:
            return [numbers[tensor] for tensor in tensors]

        operators = [
            replace(
                o,
                inputs=renumber(o.inputs),
                outputs=renumber(o.outputs),
                intermediates=renumber(o.intermediates),
            )
            for o in reversed(operators)
        ]
        return Model(
            [self.tensors[tensor] for tensor in needed], operators, renumber(inputs), renumber(outputs)
        )
