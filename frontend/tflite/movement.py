"""Imports operators that only move elements."""

from __future__ import annotations

from itertools import accumulate, pairwise

import numpy as np
import tflite
from xdsl.ir import SSAValue

from rabbet.dialects.npu.base import ConstOp, require_rank
from rabbet.dialects.npu.movement import DepthToSpaceOp, PadOp, ResizeOp, TransposeOp
from rabbet.dialects.npu.sampling import Resampling, Sampling
from rabbet.dialects.npu.types import dtype_of, element_of, quantization_of, shape_of
from rabbet.dialects.verifying import require
from rabbet.frontend.tflite.node import Node, Unmodelled, axis_of, imports


@imports("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
def reshape(node: Node) -> SSAValue:
    return node.reshape(node.input(), node.result().shape)


@imports("SHAPE")
def shape(node: Node) -> SSAValue:
    return node.add(ConstOp(np.array(node.input_tensor(0).shape), node.element))


@imports("TRANSPOSE")
def transpose(node: Node) -> SSAValue:
    x = node.input()
    return node.add(TransposeOp(x, [axis_of(x, axis) for axis in node.integers(1)]))


@imports("CONCATENATION")
def concatenate(node: Node) -> SSAValue:
    pieces = [node.input(i) for i in range(len(node.operator.inputs)) if 0 not in node.input_tensor(i).shape]
    rescales = dtype_of(node.element) == np.uint8 and any(element_of(p) != node.element for p in pieces)
    if rescales or node.option("FusedActivationFunction"):
        raise Unmodelled
    return node.join(
        [node.relabel(piece, node.element) for piece in pieces], axis_of(pieces[0], node.option("Axis"))
    )


@imports("PACK")
def pack(node: Node) -> SSAValue:
    count = len(node.operator.inputs)
    require(node.option("ValuesCount") == count, f"its options do not count its {count} inputs")
    axis = axis_of(node.input(), node.option("Axis"), extra=1)
    pieces = [node.reshape(x, (*shape_of(x)[:axis], 1, *shape_of(x)[axis:])) for x in node.inputs()]
    return node.join([node.relabel(piece, node.element) for piece in pieces], axis)


@imports("TILE")
def tile(node: Node) -> SSAValue:
    x = node.input()
    for axis, count in enumerate(node.integers(1)):
        require(
            shape_of(x)[axis] * count == node.result().shape[axis], f"{count} copies do not fill axis {axis}"
        )
        x = node.join([x] * count, axis)
    return x


@imports("SPLIT", "SPLIT_V", "UNPACK")
def split(node: Node) -> list[SSAValue]:
    builtin, count = node.operator.builtin, len(node.operator.outputs)
    stated = node.option("Num" if builtin == "UNPACK" else "NumSplits")
    require(stated == count, f"its options do not count its {count} results")
    x = node.input(1 if builtin == "SPLIT" else 0)
    axis = axis_of(
        x, node.option("Axis") if builtin == "UNPACK" else node.integers(0 if builtin == "SPLIT" else 2)[0]
    )
    sizes = [1 if builtin == "UNPACK" else node.result(index).shape[axis] for index in range(count)]
    require(sum(sizes) == shape_of(x)[axis], f"parts of {sizes} do not make up {shape_of(x)[axis]}")
    return [node.take(x, axis, range(start, stop)) for start, stop in pairwise(accumulate(sizes, initial=0))]


@imports("SLICE")
def plain_slice(node: Node) -> SSAValue:
    x = node.input()
    axes = zip(node.integers(1), node.integers(2), shape_of(x), strict=True)
    return node.slice(
        x, [range(start, size if length == -1 else start + length) for start, length, size in axes]
    )


@imports("STRIDED_SLICE")
def strided_slice(node: Node) -> SSAValue:
    x = node.input()
    subscripts: list[slice] = []
    entries = list(zip(node.integers(1), node.integers(2), node.integers(3), strict=True))
    new_axes = node.option("NewAxisMask")
    for position, (begin, end, step) in enumerate(entries):
        bit = 1 << position
        if node.option("EllipsisMask") & bit:
            subscripts += [slice(None)] * (len(shape_of(x)) - len(entries) + 1 + new_axes.bit_count())
        elif not new_axes & bit:
            start = None if node.option("BeginMask") & bit else begin
            stop = None if node.option("EndMask") & bit else end + begin * node.option("Offset")
            if node.option("ShrinkAxisMask") & bit:
                stop, step = (start or 0) + 1 or None, 1
            subscripts.append(slice(start, stop, step))
    subscripts += [slice(None)] * (len(shape_of(x)) - len(subscripts))
    return node.slice(
        x, [range(size)[subscript] for size, subscript in zip(shape_of(x), subscripts, strict=True)]
    )


@imports("REVERSE_V2")
def reverse(node: Node) -> SSAValue:
    x = node.input()
    axes = {axis_of(x, axis) for axis in node.integers(1)}
    return node.slice(x, [range(size)[:: -1 if axis in axes else 1] for axis, size in enumerate(shape_of(x))])


def _margins(node: Node) -> list[tuple[int, int]]:
    numbers = node.integers(1)
    require(min(numbers) >= 0, f"margins must not be negative, as in {numbers}")
    return list(zip(numbers[::2], numbers[1::2], strict=True))


@imports("PAD", "PADV2")
def pad(node: Node) -> SSAValue:
    x, margins = node.relabel(node.input(), node.element), _margins(node)
    if not node.has_input(2) or (fill := node.constant(2).item()) == quantization_of(x).zero_point:
        return node.add(PadOp(x, *zip(*margins, strict=True)))
    shape = [size + sum(margin) for size, margin in zip(shape_of(x), margins, strict=True)]
    require(tuple(shape) == node.result().shape, f"margins of {margins} do not give its result's shape")
    for axis, (before, after) in enumerate(margins):
        head, tail = (
            [node.filled((*shape_of(x)[:axis], size, *shape_of(x)[axis + 1 :]), fill, node.element)]
            if size
            else []
            for size in (before, after)
        )
        x = node.join([*head, x, *tail], axis)
    return x


@imports("MIRROR_PAD")
def mirror_pad(node: Node) -> SSAValue:
    require(node.option("Mode") in (0, 1), f"there is no mode {node.option('Mode')}")
    x, skipped = node.input(), int(node.option("Mode") == tflite.MirrorPadMode.REFLECT)
    for axis, (before, after) in enumerate(_margins(node)):
        indices = range(shape_of(x)[axis])
        head, tail = indices[skipped:][:before][::-1], indices[::-1][skipped:][:after]
        x = node.join(
            [x if part is indices else node.take(x, axis, part) for part in (head, indices, tail) if part],
            axis,
        )
    return x


@imports("DEPTH_TO_SPACE")
def depth_to_space(node: Node) -> SSAValue:
    return node.add(DepthToSpaceOp(node.input(), [node.option("BlockSize")] * 2))


@imports("SPACE_TO_DEPTH")
def space_to_depth(node: Node) -> SSAValue:
    x, block = node.input(), node.option("BlockSize")
    require_rank(x, 4, "the input")
    batch, height, width, channels = shape_of(x)
    rows = node.reshape(x, (batch * height // block, block, width // block, block * channels))
    blocks = node.add(TransposeOp(rows, (0, 2, 1, 3)))
    return node.reshape(blocks, (batch, height // block, width // block, block * block * channels))


@imports("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
def resize(node: Node) -> SSAValue:
    sampling = Sampling.BILINEAR if node.operator.builtin == "RESIZE_BILINEAR" else Sampling.NEAREST
    how = Resampling(sampling, node.option("AlignCorners", False), node.option("HalfPixelCenters", False))
    return node.add(ResizeOp(node.input(), node.integers(1), how))
