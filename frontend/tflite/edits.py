"""Cuts a TFLite model, or gives it other input shapes, before it is imported."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from rabbet.dialects.boxes import Shape
from rabbet.dialects.npu.types import shape_of
from rabbet.errors import RabbetError
from rabbet.frontend.names import named_shapes, require_known
from rabbet.frontend.tflite.importer import import_model, read_original
from rabbet.frontend.tflite.model import Model, Operator
from rabbet.frontend.tflite.node import IMPORTERS, Graph, Node, Unmodelled

_STATE_THEIR_SIZES = (
    "RESHAPE",
    "RESIZE",
    "SLICE",
    "SPLIT",
    "STRIDED_SLICE",
    "TRANSPOSE_CONV",
    "FULLY",
    "SHAPE",
)
"""The converter has fixed the sizes of these, or of what is computed from them."""


def import_edited(data: bytes, shapes: Mapping[str, Sequence[int]], cut: Sequence[str]) -> ModuleOp:
    model = read_original(data)
    model = _cut(model, cut) if cut else model
    return import_model(_resized(model, shapes) if shapes else model)


def _cut(model: Model, names: Sequence[str]) -> Model:
    """The model up to the named tensors, without the operators and inputs that they do not need."""
    made = {model.tensors[index].name: index for operator in model.operators for index in operator.outputs}
    for name in names:
        require_known(name, list(made), "tensor")
    outputs = [made[name] for name in names]
    kept = _needed(model, outputs, with_effects=False)
    if any(operator.builtin == "READ_VARIABLE" for operator in kept):
        kept = _needed(model, outputs, with_effects=True)
    read = {index for operator in kept for index in operator.inputs}
    return replace(model, operators=kept, inputs=[i for i in model.inputs if i in read], outputs=outputs)


def _needed(model: Model, outputs: Sequence[int], with_effects: bool) -> list[Operator]:
    live, kept = set(outputs), []
    for operator in reversed(model.operators):
        if live.intersection(operator.outputs) or (with_effects and not operator.outputs):
            kept.append(operator)
            live.update(operator.inputs)
    return kept[::-1]


def _resized(model: Model, shapes: Mapping[str, Sequence[int]]) -> Model:
    """The model with other input shapes, and every shape that follows from them."""
    resized = replace(model, tensors=[replace(tensor) for tensor in model.tensors])
    inputs = {resized.tensors[index].name: resized.tensors[index] for index in model.inputs}
    for name, shape in named_shapes(shapes, {name: len(t.shape) for name, t in inputs.items()}).items():
        inputs[name].shape, inputs[name].is_dynamic = shape, False
    for operator in model.operators:
        if any(resized.tensors[i].shape != model.tensors[i].shape for i in model.fed_inputs(operator)):
            result = resized.tensors[operator.outputs[0]] if operator.outputs else None
            if result is None or (new := _result_shape(resized, operator, result.shape)) is None:
                raise RabbetError(
                    f"this {operator.title} is made for the model's own sizes; convert the model with the"
                    " new shape, or end it before this layer with --cut",
                    layer=result.name if result else operator.title,
                )
            result.shape = new
    return resized


def _result_shape(model: Model, operator: Operator, declared: Shape) -> Shape | None:
    if operator.builtin.startswith(_STATE_THEIR_SIZES) or operator.builtin not in IMPORTERS:
        return None
    graph = Graph(model)
    for index in model.fed_inputs(operator):
        graph.values[index] = graph.block.insert_arg(model.tensors[index].type, 0)
    try:
        result = IMPORTERS[operator.builtin](Node(graph, operator))
    except (Unmodelled, VerifyException, ValueError):
        return None
    if not isinstance(result, SSAValue):
        return None
    computed = shape_of(result)
    if len(computed) == len(declared):
        return computed
    # A reduction that drops its axes keeps its shape if only those axes changed.
    return declared if [n for n in computed if n > 1] == [n for n in declared if n > 1] else None
