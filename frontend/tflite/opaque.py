"""Imports any other operator as `npu.opaque`."""

from __future__ import annotations

import math

from flatbuffers import flexbuffers
from xdsl.ir import SSAValue

from rabbet.dialects.npu.opaque import Foreign, OpaqueOp
from rabbet.dialects.npu.types import element_of, shape_of
from rabbet.errors import RabbetError
from rabbet.frontend.tflite.model import ABSENT
from rabbet.frontend.tflite.node import Node
from rabbet.frontend.tflite.schema import BUILTINS


def opaque(node: Node) -> list[SSAValue]:
    operator = node.operator
    _check(node)
    if operator.custom_code == "TFLite_Detection_PostProcess":
        _shape_detections(node)
    foreign = Foreign(
        operator.builtin,
        operator.version,
        operator.table,
        tuple(operator.options.items()),
        operator.custom_code,
        operator.custom_options.hex(),
        tuple(position for position, tensor in enumerate(operator.inputs) if tensor == ABSENT),
    )
    inputs = [node.graph.value(tensor) for tensor in operator.inputs if tensor != ABSENT]
    writes = [node.result(position).type for position in range(len(operator.outputs))]
    results: dict[int, SSAValue] = {}
    for element in dict.fromkeys(map(element_of, writes)):
        joined = node.add(op := OpaqueOp(inputs, foreign, writes, element))
        start = 0
        for position in op.kept():
            shape = shape_of(writes[position])
            part = range(start, start := start + math.prod(shape))
            results[position] = (
                node.reshape(node.take(joined, 0, part), shape) if len(op.kept()) > 1 else joined
            )
    return [results[position] for position in range(len(writes))]


def _check(node: Node) -> None:
    """Refuses what one stateless operator cannot stand for."""
    operator, tensors = node.operator, node.graph.model.tensors
    reasons = {
        "is newer than the TFLite schema in use": operator.builtin not in BUILTINS.values(),
        "runs other subgraphs": "Subgraph" in "".join(operator.options)
        or operator.builtin.startswith("STABLEHLO"),
        "keeps state of its own": any(tensors[t].is_variable for t in operator.inputs if t != ABSENT),
        "has intermediate tensors": bool(operator.intermediates),
        "has no result": not operator.outputs,
    }
    if broken := [reason for reason, holds in reasons.items() if holds]:
        raise RabbetError(f"{operator.title} {broken[0]}, which rabbet does not support")


def _shape_detections(node: Node) -> None:
    """Converters leave out the shapes of boxes, classes, scores and their count. The options imply them."""
    options = flexbuffers.Loads(node.operator.custom_options)
    count = options["max_detections"] * options["max_classes_per_detection"]
    for position, shape in enumerate([(1, count, 4), (1, count), (1, count), (1,)]):
        node.result(position).shape = node.result(position).shape or shape
