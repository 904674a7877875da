"""Reductions, and the normalisations that are built on them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xdsl.dialects.builtin import f32, i64
from xdsl.ir import SSAValue

from rabbet.dialects.npu.elementwise import Curve, SubOp
from rabbet.dialects.npu.reductions import (
    ArgMaxOp,
    MeanOp,
    ReduceMaxOp,
    ReduceMinOp,
    ReduceOp,
    SoftmaxOp,
    SumOp,
)
from rabbet.dialects.npu.types import shape_of
from rabbet.frontend.onnx.builder import refuse_unless
from rabbet.frontend.onnx.node import Node, imports

_KINDS: dict[str, type[ReduceOp]] = {
    "GlobalAveragePool": MeanOp,
    "GlobalMaxPool": ReduceMaxOp,
    "ReduceMax": ReduceMaxOp,
    "ReduceMean": MeanOp,
    "ReduceMin": ReduceMinOp,
    "ReduceSum": SumOp,
}


@imports("GlobalAveragePool", "GlobalMaxPool")
def global_pool(node: Node) -> SSAValue:
    return node.emit(_KINDS[node.proto.op_type](node.real(node.input()), range(2, node.rank), f32))


@imports("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")
def reduction(node: Node) -> SSAValue:
    x, everything = (
        node.real(node.input()),
        [] if node.attribute("noop_with_empty_axes") else range(node.rank),
    )
    axes = sorted({node.axis(axis) for axis in node.setting("axes", 1) or everything})
    return _drop_axes(node, node.emit(_KINDS[node.proto.op_type](x, axes, f32)) if axes else x, axes)


@imports("ArgMax")
def arg_max(node: Node) -> SSAValue:
    refuse_unless(not node.attribute("select_last_index", 0), "select_last_index = 1")
    axes = [node.axis(node.attribute("axis", 0))]
    return _drop_axes(node, node.emit(ArgMaxOp(node.input(), axes, i64)), axes)


def _drop_axes(node: Node, x: SSAValue, axes: Sequence[int]) -> SSAValue:
    if node.attribute("keepdims", 1):
        return x
    return node.reshape(x, [size for axis, size in enumerate(shape_of(x)) if axis not in axes])


@imports("Softmax", "LogSoftmax")
def softmax(node: Node) -> SSAValue:
    x = node.real(node.input())
    along_last = _softmax if node.proto.op_type == "Softmax" else _log_softmax
    axis = node.axis(node.attribute("axis", -1 if node.opset >= 13 else 1))
    if node.opset >= 13 or axis == node.rank - 1:
        return node.move_axis(along_last(node, node.move_axis(x, axis, -1)), -1, axis)
    # Older opsets normalise over all the axes from `axis` on.
    return node.reshape(along_last(node, node.reshape(x, (-1, math.prod(shape_of(x)[axis:])))), shape_of(x))


def _softmax(node: Node, x: SSAValue) -> SSAValue:
    return node.emit(SoftmaxOp(x, f32))


def _log_softmax(node: Node, x: SSAValue) -> SSAValue:
    last = [len(shape_of(x)) - 1]
    shifted = node.binary(SubOp, x, node.emit(ReduceMaxOp(x, last, f32)))
    total = node.emit(SumOp(node.activate(shifted, Curve.EXP), last, f32))
    return node.binary(SubOp, shifted, node.activate(total, Curve.LOG))


@imports("LayerNormalization")
def layer_normalization(node: Node) -> list[SSAValue]:
    node.ignore("stash_type")
    standard, *statistics = _standardized(node, range(node.axis(node.attribute("axis", -1)), node.rank))
    scaled = node.mul(standard, node.tensor(1))
    return [scaled if (bias := node.optional(2)) is None else node.add(scaled, bias), *statistics]


@imports("InstanceNormalization")
def instance_normalization(node: Node) -> SSAValue:
    gain, bias = (node.reshape(node.input(index), (-1, *[1] * (node.rank - 2))) for index in (1, 2))
    standard, _, _ = _standardized(node, range(2, node.rank))
    return node.add(node.mul(standard, gain), bias)


def _standardized(node: Node, axes: Sequence[int]) -> tuple[SSAValue, SSAValue, SSAValue]:
    """The input with mean 0 and deviation 1; its former mean; and one over its former deviation."""
    x = node.real(node.input())
    mean = node.emit(MeanOp(x, axes, f32))
    centred = node.binary(SubOp, x, mean)
    variance = node.emit(MeanOp(node.mul(centred, centred), axes, f32))
    factor = node.activate(node.add(variance, node.attribute("epsilon", 1e-5)), Curve.RSQRT)
    return node.mul(centred, factor), mean, factor
