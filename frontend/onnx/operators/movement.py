"""Operators that only move elements, and those that read a shape."""

from __future__ import annotations

import itertools
import math

import numpy as np
from xdsl.ir import SSAValue

from rabbet.dialects.boxes import ceil_div
from rabbet.dialects.npu.base import ConstOp
from rabbet.dialects.npu.capacity import require_operators, require_size
from rabbet.dialects.npu.movement import DepthToSpaceOp, PadOp
from rabbet.dialects.npu.types import Array, dtype_of, element_of, quantization_of, shape_of
from rabbet.frontend.onnx.builder import Tensor, refuse_unless, shape
from rabbet.frontend.onnx.node import Node, imports


@imports("Identity")
def identity(node: Node) -> Tensor:
    return node.tensor(0)


@imports("Dropout")
def dropout(node: Node) -> Tensor:
    node.ignore("ratio", "seed")
    refuse_unless(not node.setting("training_mode", 2), "training_mode = true")
    return node.tensor(0)


@imports("Shape")
def read_shape(node: Node) -> Array:
    return np.array(shape(node.tensor(0))[node.attribute("start") : node.attribute("end")], np.int64)


@imports("Size")
def read_size(node: Node) -> Array:
    return np.array(math.prod(shape(node.tensor(0))), np.int64)


@imports("Reshape")
def reshape(node: Node) -> SSAValue:
    x, sizes = node.input(), node.constant(1).tolist()
    if not node.attribute("allowzero", 0):
        sizes = [size or shape_of(x)[axis] for axis, size in enumerate(sizes)]
    return node.reshape(x, sizes)


@imports("Flatten")
def flatten(node: Node) -> SSAValue:
    x = node.input()
    return node.reshape(x, (math.prod(shape_of(x)[: node.attribute("axis", 1)]), -1))


@imports("Squeeze")
def squeeze(node: Node) -> SSAValue:
    x, axes = node.input(), node.setting("axes", 1)
    sizes = dict(enumerate(shape_of(x)))
    dropped = [axis for axis in sizes if sizes[axis] == 1] if axes is None else [*map(node.axis, axes)]
    return node.reshape(x, [size for axis, size in sizes.items() if axis not in dropped])


@imports("Unsqueeze")
def unsqueeze(node: Node) -> SSAValue:
    x = node.input()
    return node.reshape(x, np.expand_dims(np.broadcast_to(0, shape_of(x)), node.setting("axes", 1)).shape)


@imports("Transpose")
def transpose(node: Node) -> SSAValue:
    return node.transpose(node.input(), node.attribute("perm", range(node.rank)[::-1]))


@imports("Concat")
def concat(node: Node) -> SSAValue:
    pieces = [piece for piece in map(node.tensor, range(len(node.inputs))) if all(shape(piece))]
    # Constant codes take the meaning of the codes that they join.
    (element, *others) = dict.fromkeys(element_of(piece) for piece in pieces if isinstance(piece, SSAValue))
    refuse_unless(not others, "codes of different scales")
    values = [p if isinstance(p, SSAValue) else node.emit(ConstOp(p, element)) for p in pieces]
    return node.concat(values, node.axis(node.attribute("axis")))


@imports("Split")
def split(node: Node) -> list[SSAValue]:
    node.ignore("num_outputs")
    x, axis, parts = node.input(), node.axis(node.attribute("axis", 0)), len(node.proto.output)
    indices = range(shape_of(x)[axis])
    sizes = node.setting("split", 1) or [ceil_div(len(indices), parts)] * parts
    bounds = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [node.slice(x, {axis: indices[start:stop]}) for start, stop in bounds]


@imports("Slice")
def strided_slice(node: Node) -> SSAValue:
    x, starts, ends = node.input(), node.setting("starts", 1), node.setting("ends", 2)
    axes, steps = node.setting("axes", 3, range(len(starts))), node.setting("steps", 4, [1] * len(starts))
    picks = {}
    for axis, start, end, step in zip(map(node.axis, axes), starts, ends, steps, strict=True):
        size = shape_of(x)[axis]
        picks[axis] = range(size)[max(start, -size) : end : step]
    return node.slice(x, picks)


@imports("Gather")
def gather(node: Node) -> SSAValue:
    x, indices, axis = node.input(), node.constant(1), node.axis(node.attribute("axis", 0))
    sizes = shape_of(x)
    taken = node.take(x, np.arange(sizes[axis])[indices.ravel()].tolist(), axis)
    return node.reshape(taken, (*sizes[:axis], *indices.shape, *sizes[axis + 1 :]))


@imports("GatherND")
def gather_nd(node: Node) -> SSAValue:
    """PyTorch spells an adaptive pool whose windows overlap as this, with a grid of rows and columns."""
    refuse_unless(not node.attribute("batch_dims", 0), "batch_dims")
    x, indices = node.input(), node.constant(1)
    *counts, depth = indices.shape
    sizes, points = shape_of(x), indices.reshape(-1, depth)
    picks = [np.arange(sizes[axis])[points[:, axis]] for axis in range(depth)]
    if grid := _grid(picks, counts):
        for axis, chosen in enumerate(grid):
            x = node.take(x, chosen, axis)
    else:
        flat = np.ravel_multi_index(picks, sizes[:depth]).tolist()
        x = node.take(node.reshape(x, (-1, *sizes[depth:])), flat, 0)
    return node.reshape(x, (*counts, *sizes[depth:]))


def _grid(picks: list[Array], counts: list[int]) -> list[list[int]]:
    """The rows and the columns, if the points are each of those rows with each of those columns."""
    for split in range(len(counts) + 1 if len(picks) == 2 else 0):
        rows, columns = (pick.reshape(math.prod(counts[:split]), -1) for pick in picks)
        if (rows == rows[:, :1]).all() and (columns == columns[:1]).all():
            return [rows[:, 0].tolist(), columns[0].tolist()]
    return []


@imports("Tile")
def tile(node: Node) -> SSAValue:
    return _repeated(node, node.input(), node.constant(1).tolist())


@imports("Expand")
def expand(node: Node) -> SSAValue:
    sizes = np.broadcast_shapes(shape(node.tensor(0)), node.constant(1).tolist())
    x = node.with_rank(node.input(), len(sizes))
    return _repeated(node, x, [full // own for full, own in zip(sizes, shape_of(x), strict=True)])


def _repeated(node: Node, x: SSAValue, repeats: list[int]) -> SSAValue:
    for axis, count in enumerate(repeats):
        require_operators(count)
        x = node.concat([x] * count, axis)
    return x


@imports("Pad")
def pad(node: Node) -> SSAValue:
    x, pads, mode = node.input(), node.setting("pads", 1), node.attribute("mode", "constant")
    fill = np.ravel(node.setting("value", 2, 0)).item()
    before, after = [0] * node.rank, [0] * node.rank
    for index, axis in enumerate(node.setting("axes", 3, range(node.rank))):
        before[axis], after[axis] = pads[index], pads[index + len(pads) // 2]
    require_size(
        [size + max(0, a) + max(0, b) for size, a, b in zip(shape_of(x), before, after, strict=True)]
    )
    # Negative padding crops.
    kept = {a: range(max(0, -before[a]), size + min(0, after[a])) for a, size in enumerate(shape_of(x))}
    x, before, after = node.slice(x, kept), [max(0, n) for n in before], [max(0, n) for n in after]
    if mode == "constant" and fill == quantization_of(x).zero_point:
        return node.emit(PadOp(x, before, after)) if any(before + after) else x
    for axis, margins in enumerate(zip(before, after, strict=True)):
        if mode == "constant":
            head, tail = ([_filled(node, x, axis, size, fill)] if size else [] for size in margins)
            x = node.concat([*head, x, *tail], axis)
        else:
            x = node.take(x, np.pad(np.arange(shape_of(x)[axis]), margins, mode).tolist(), axis)
    return x


def _filled(node: Node, like: SSAValue, axis: int, size: int, fill: float) -> SSAValue:
    sizes = [size if index == axis else own for index, own in enumerate(shape_of(like))]
    return node.emit(ConstOp(np.full(sizes, fill, dtype_of(like)), element_of(like)))


@imports("DepthToSpace")
def depth_to_space(node: Node) -> SSAValue:
    x, block = node.to_nhwc(node.input()), node.attribute("blocksize")
    if node.attribute("mode", "DCR") == "CRD":
        x = _swap_channel_factors(node, x, block**2)
    return node.from_nhwc(node.emit(DepthToSpaceOp(x, (block, block))), 4)


@imports("SpaceToDepth")
def space_to_depth(node: Node) -> SSAValue:
    x, block = node.to_nhwc(node.input()), node.attribute("blocksize")
    batch, height, width, channels = shape_of(x)
    rows = node.reshape(x, (batch * height // block, block, width // block, block * channels))
    x = node.reshape(node.transpose(rows, (0, 2, 1, 3)), (batch, height // block, width // block, -1))
    if node.attribute("mode", "DCR") == "CRD":
        x = _swap_channel_factors(node, x, channels)
    return node.from_nhwc(x, 4)


def _swap_channel_factors(node: Node, x: SSAValue, inner: int) -> SSAValue:
    """Reorders channels from `[outer, inner]` to `[inner, outer]`."""
    factored = node.reshape(x, (-1, shape_of(x)[3] // inner, inner))
    return node.reshape(node.transpose(factored, (0, 2, 1)), shape_of(x))
