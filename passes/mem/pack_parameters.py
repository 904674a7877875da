"""Puts each layer's weights and table into the form that the hardware reads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from rabbet.dialects.mem.ops import ComputeOp, ConstantOp, DefineOp
from rabbet.dialects.npu.signature import functions
from rabbet.targets.backends import layer_model
from rabbet.targets.description import Target, target_of
from rabbet.targets.model import Blob


@dataclass(frozen=True)
class PackParameters(ModulePass):
    """Packs weights, one constant for each slice of channels, and adds them to the tiles' sources."""

    name = "pack-parameters"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        target = target_of(op)
        for function in functions(op):
            tiles = [
                tile for tile in function.body.ops if isinstance(tile, ComputeOp) and not tile.parameters
            ]
            constants: dict[Blob, SSAValue] = {}
            for tile, blobs in packed_for(tiles, target):
                for blob in blobs:
                    if blob not in constants:
                        constants[blob] = _constant(blob, tile.definition)
                if blobs:
                    tile.operands = [*tile.operands, *(constants[blob] for blob in blobs)]


def packed_for(tiles: Iterable[ComputeOp], target: Target) -> Iterator[tuple[ComputeOp, list[Blob]]]:
    """Each tile that is not the CPU's, with its weights and its table, if it has them."""
    tiles_of: dict[DefineOp, list[ComputeOp]] = defaultdict(list)
    for tile in tiles:
        if tile.definition.cpu is None:
            tiles_of[tile.definition].append(tile)
    for definition, own in tiles_of.items():
        assert definition.plan is not None
        model = layer_model(target, definition.body())
        slices = sorted({tile.box[-1] for tile in own})
        weights = dict(zip(slices, model.pack(slices, definition.plan.data.block), strict=False))
        table = Blob(model.table, ()) if model.table else None
        for tile in own:
            yield tile, [blob for blob in (weights.get(tile.box[-1]), table) if blob]


def _constant(blob: Blob, definition: DefineOp) -> SSAValue:
    constant = ConstantOp(np.frombuffer(blob.data, np.int8), sections=blob.sections)
    constant.location = definition.location
    Rewriter.insert_op(constant, InsertPoint.before(definition))
    return constant.buffer
