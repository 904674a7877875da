"""A new kind of chip: a DSP whose firmware has the kernels, and works through a list of jobs."""

import json
from collections.abc import Iterator

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from rabbet.dialects.boxes import extent, round_up
from rabbet.dialects.cascade.body import Body
from rabbet.dialects.mem.buffers import type_of
from rabbet.dialects.mem.ops import ComputeOp, ConstantOp, owner_of
from rabbet.dialects.npu.base import array_of
from rabbet.dialects.npu.types import Array
from rabbet.targets.backends import Backend
from rabbet.targets.c.model import CLayer
from rabbet.targets.description import Target, target_of

LANES = 32


class DspLayer(CLayer):
    """Takes a cycle for each term of up to 32 channels, so the scheduler learns to avoid thin slices."""

    def cycles(self, tiles: Array) -> Array:
        vectors = tiles[:, :-1].prod(1) * round_up(tiles[:, -1], LANES) / LANES
        return self.target.cpu.call_cycles + vectors * self.terms


class DspBackend(Backend):
    def layer_model(self, target: Target, body: Body) -> DspLayer:
        return DspLayer(target, body)

    def passes(self, usual: list[ModulePass]) -> list[ModulePass]:
        """The jobs are the tiles, so the pipeline ends before those become loops."""
        return [stage for stage in usual if "loop" not in stage.name]

    def emit(self, module: ModuleOp) -> bytes:
        constants = (op for op in module.walk() if isinstance(op, ConstantOp))
        data = {op.address: array_of(op.value).tobytes().hex() for op in constants}
        return json.dumps({"constants": data, "jobs": list(map(_job, _tiles(module)))}).encode()

    def cycles(self, module: ModuleOp) -> int:
        target = target_of(module)
        layers = ((DspLayer(target, tile.definition.body()), extent(tile.box)) for tile in _tiles(module))
        return round(sum(layer.cycles(np.array([shape]))[0] for layer, shape in layers))


def _tiles(module: ModuleOp) -> Iterator[ComputeOp]:
    return (op for op in module.walk() if isinstance(op, ComputeOp))


def _job(tile: ComputeOp) -> dict[str, object]:
    buffers = [
        {"memory": type_of(buffer).memory, "offset": owner_of(buffer).address, "held": type_of(buffer).held}
        for buffer in (tile.destination, *tile.sources)
    ]
    return {"kernel": tile.definition.body().operators[0].name, "box": tile.box, "buffers": buffers}
