"""Gives every buffer its offset."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import IntegerAttr, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from rabbet.dialects.boxes import round_up
from rabbet.dialects.cascade.plan import SRAM_ATTRIBUTE, Memory
from rabbet.dialects.dma.ops import reserved_in
from rabbet.dialects.mem.buffers import ALIGNMENT, type_of
from rabbet.dialects.mem.ops import ConstantOp
from rabbet.dialects.mem.pools import PoolOp, lifetimes_in
from rabbet.dialects.npu.base import layer_name
from rabbet.dialects.npu.signature import functions
from rabbet.errors import RabbetError
from rabbet.passes.allocation.placement import Placement
from rabbet.targets.description import Target, target_of


@dataclass(frozen=True)
class Allocate(ModulePass):
    """Packs the constants, and overlays writable buffers as far as their lifetimes allow."""

    name = "allocate"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            _allocate(function, target_of(op))


def _allocate(function: FuncOp, target: Target) -> None:
    block, end = function.body.block, 0
    for op in block.ops:
        if isinstance(op, ConstantOp):
            op.place(end)
            end += round_up(type_of(op.buffer).size, ALIGNMENT)
        elif isinstance(op, PoolOp):
            Rewriter.erase_op(op)

    planned = function.attributes.pop(SRAM_ATTRIBUTE, None)
    goals = {target.budgeted: planned.value.data if isinstance(planned, IntegerAttr) else 0}
    lifetimes, pools = lifetimes_in(block), []
    for memory in dict.fromkeys([target.budgeted, Memory.ARENA]):
        buffers, goal = lifetimes[memory], goals.get(memory, 0)
        budget = target.sram if memory == target.budgeted else None
        goal = min(goal, budget or goal)
        reserved = reserved_in(block) * (memory == target.budgeted)
        placement = Placement(list(buffers.values()), reserved, goal, not target.computes_in_arena)
        if budget and placement.size > budget:
            raise placement.too_large(
                target, placement.size, [layer_name(buffer) for buffer in buffers], "this schedule"
            )
        if placement.size >= 2**31:
            raise RabbetError(f"the tensors take {placement.size:,} bytes at once; offsets have 31 bits")
        for buffer, offset in zip(buffers, placement.offsets, strict=True):
            buffer.place(offset)
        pools.append(
            PoolOp(memory, max(goal or min(placement.wanted, budget or placement.wanted), placement.size))
        )
    Rewriter.insert_op(pools, InsertPoint.at_start(block))
