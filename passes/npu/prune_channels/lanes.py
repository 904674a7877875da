"""Which channels stay. Tensors that pass channels straight to each other must keep the same ones."""

from __future__ import annotations

import numpy as np
from xdsl.ir import Block, SSAValue
from xdsl.utils.disjoint_set import DisjointSet

from rabbet.dialects.boxes import round_up
from rabbet.dialects.npu.base import ConstOp
from rabbet.dialects.npu.types import Array
from rabbet.passes.npu.flow import carried_operands, every_channel
from rabbet.passes.npu.prune_channels.needs import Needs


def kept_channels(block: Block, needs: Needs, multiple: int) -> dict[SSAValue, Array]:
    """A mask for each computed tensor. Unneeded channels fill it up to a multiple."""
    values = [*block.args, *(v for op in block.ops if not isinstance(op, ConstOp) for v in op.results)]
    lanes, narrowable = DisjointSet(values), {op.result for op in needs.folded}
    for op in block.ops:
        for value in carried_operands(op):
            narrowable.add(op.results[0])
            if not isinstance(value.owner, ConstOp):
                lanes.union(value, op.results[0])
    wanted: dict[SSAValue, Array] = {}
    for value in values:
        lane, own = lanes.find(value), needs[value] if value in narrowable else every_channel(value)
        wanted[lane] = wanted.get(lane, own) | own
    filled = {lane: _filled(mask, multiple) for lane, mask in wanted.items()}
    return {value: filled[lanes.find(value)] for value in values}


def _filled(mask: Array, multiple: int) -> Array:
    count = int(mask.sum())
    return mask | (np.cumsum(~mask) <= round_up(max(count, 1), multiple) - count)
