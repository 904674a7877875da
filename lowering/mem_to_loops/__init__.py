"""From tiles of layers to calls of loop nests."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from rabbet.dialects.boxes import extent
from rabbet.dialects.loop.ops import CallOp, KernelOp
from rabbet.dialects.mem.buffers import type_of
from rabbet.dialects.mem.ops import ComputeOp, DefineOp, owner_of
from rabbet.dialects.mem.pools import PoolOp
from rabbet.dialects.npu.signature import functions
from rabbet.lowering.mem_to_loops import curves, elementwise, movement, reductions, softmax, windows  # noqa: F401
from rabbet.lowering.mem_to_loops.nest import Nest, build
from rabbet.targets.description import Processor, target_of


@dataclass(frozen=True)
class MemToLoops(ModulePass):
    """States each layer as a plain `loop.kernel`, and makes each of its tiles a `loop.call`."""

    name = "mem-to-loops"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            _lower(function, target_of(op).cpu)


def _lower(function: FuncOp, cpu: Processor) -> None:
    # The depth is built into a kernel, so a last, thinner slice of channels gets one of its own.
    alike: dict[object, list[ComputeOp]] = defaultdict(list)
    for op in function.body.ops:
        if isinstance(op, ComputeOp):
            geometry = [
                (type_of(buffer).held, _in_place(op, buffer)) for buffer in (*op.inputs, op.destination)
            ]
            alike[op.definition, *geometry, extent(op.box)[-1:]].append(op)
    kernels: dict[tuple[Attribute, ...], KernelOp] = {}
    for tiles in alike.values():
        first = tiles[0]
        nest = Nest(tiles, [_in_place(first, source) for source in first.inputs], cpu)
        made = KernelOp(
            f"{nest.op.name.removeprefix('npu.').replace('.', '_')}_{len(kernels)}",
            build(nest.op, nest),
            nest.finished(),
        )
        # Layers that differ only in their packed weights share a kernel.
        kernel = kernels.setdefault(
            tuple(value for op in made.body.walk() for value in op.properties.values()), made
        )
        if kernel is made:
            kernel.location = first.location
            Rewriter.insert_op(kernel, InsertPoint.before(function))
        for at, tile in enumerate(tiles):
            scalars = [values[at] for values in nest.scalars]
            call = CallOp(kernel.title, [*tile.inputs, tile.destination, *tile.parameters], scalars)
            call.location = tile.location
            Rewriter.replace_op(tile, call)
    for op in list(function.body.ops):
        if isinstance(op, DefineOp | PoolOp):
            Rewriter.erase_op(op)


def _in_place(tile: ComputeOp, buffer: SSAValue) -> bool:
    """Two buffers may also start at one address and be used in different parts, and GCC warns of that."""
    source, result = owner_of(buffer), owner_of(tile.destination)
    same_memory = type_of(buffer).memory == type_of(tile.destination).memory
    return source is result or (same_memory and source.offset is not None and source.offset == result.offset)
