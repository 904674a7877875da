"""From a TFLite model to a module of `npu` operators."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.utils.exceptions import VerifyException

from rabbet.dialects.npu.base import ConstOp
from rabbet.dialects.npu.signature import Port, model_module
from rabbet.dialects.npu.types import element_of, shape_of
from rabbet.dialects.verifying import require
from rabbet.errors import RabbetError
from rabbet.frontend.plugins import with_plugins
from rabbet.frontend.tflite import arithmetic, movement, recurrent, windows  # noqa: F401 (they fill IMPORTERS)
from rabbet.frontend.tflite.model import Model, Tensor
from rabbet.frontend.tflite.node import IMPORTERS, Graph, Node, Unmodelled
from rabbet.frontend.tflite.opaque import opaque
from rabbet.frontend.tflite.reader import read_model
from rabbet.frontend.tflite.signatures import require_types


def import_tflite(data: bytes) -> ModuleOp:
    """A module whose `main` takes the model's inputs and gives its outputs, each followed by any state."""
    return import_model(read_original(data))


def read_original(data: bytes) -> Model:
    model = read_model(data)
    if any(operator.calls_npu for operator in model.operators):
        raise RabbetError("the model is already compiled for Ethos-U; give the original instead")
    return model


def import_operator(model: bytes | Model, operator_index: int) -> ModuleOp:
    """One operator as a module. Its arguments are the operator's non-constant inputs, in order."""
    model = model if isinstance(model, Model) else read_model(model)
    operator = model.operators[operator_index]
    return import_model(
        replace(model, operators=[operator], inputs=model.fed_inputs(operator), outputs=operator.outputs)
    )


def import_model(model: Model) -> ModuleOp:
    if not model.outputs:
        raise RabbetError("the model has no outputs")
    graph = Graph(model)
    for index in model.inputs:
        graph.values[index] = graph.block.insert_arg(_static(graph.tensor(index)).type, len(graph.block.args))
    for operator in model.operators:
        _import_node(Node(graph, operator))
    try:
        results = [graph.value(index) for index in model.outputs] + [
            latest for _, latest in graph.states.values()
        ]
    except VerifyException as error:
        raise RabbetError(f"a constant output is malformed: {error}") from None
    states = [Port(name, state=True) for name in graph.states]
    inputs, outputs = (
        [Port(model.tensors[i].name) for i in ends] + states for ends in (model.inputs, model.outputs)
    )
    module = model_module(graph.block, results, inputs, outputs)
    for op in list(graph.block.ops):
        if isinstance(op, ConstOp) and not op.result.uses:
            graph.block.erase_op(op)
    return module


def _static(tensor: Tensor) -> Tensor:
    if tensor.is_dynamic or 0 in tensor.shape:
        raise RabbetError(
            f"input {tensor.name!r} has a dynamic or empty shape; convert the model with fixed sizes"
        )
    return tensor


@np.errstate(all="ignore")  # a damaged number overflows to one that a verifier refuses
def _import_node(node: Node) -> None:
    block = node.graph.block
    last_before = block.last_op
    try:
        if again := [tensor for tensor in node.operator.outputs if tensor in node.graph.values]:
            raise RabbetError(f"tensor {node.graph.model.tensors[again[0]].name!r} is written twice")
        key = (
            f"CUSTOM {node.operator.custom_code}"
            if node.operator.builtin == "CUSTOM"
            else node.operator.builtin
        )
        importer = IMPORTERS.get(key) or with_plugins(IMPORTERS).get(key, opaque)
        if importer is not opaque:
            require_types(node)
        try:
            results = _as_declared(node, importer(node))
        except Unmodelled:
            while (op := block.last_op) is not None and op is not last_before:
                block.erase_op(op)
            node.graph.values = {
                i: v for i, v in node.graph.values.items() if v.owner is block or v.owner.parent is block
            }
            results = opaque(node)
    except RabbetError as error:
        raise RabbetError(error.message, layer=node.name) from None
    # The last four are what shape arithmetic raises on the wrong number of operands, axes or options.
    except (VerifyException, LookupError, TypeError, ValueError, ZeroDivisionError) as error:
        raise RabbetError(f"this {node.operator.title} is malformed: {error}", layer=node.name) from error
    node.graph.values.update(zip(node.operator.outputs, results, strict=False))


def _as_declared(node: Node, results: SSAValue | Sequence[SSAValue]) -> list[SSAValue]:
    """The results under the shapes and element types that the file gives them."""
    declared = []
    for position, value in enumerate([results] if isinstance(results, SSAValue) else results):
        tensor = node.result(position)
        given, computed = ([size for size in shape if size != 1] for shape in (tensor.shape, shape_of(value)))
        require(
            given == computed,
            f"its result is declared {list(tensor.shape)}, but comes out {list(shape_of(value))}",
        )
        declared.append(node.relabel(node.reshape(value, tensor.shape), element_of(tensor.type)))
    return declared
