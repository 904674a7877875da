"""The block that an importer fills."""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.ir import Block, SSAValue

from rabbet.dialects.npu.base import NpuOp, layer_location
from rabbet.dialects.npu.capacity import require_operators


@dataclass
class Appender:
    block: Block = field(default_factory=Block)
    count: int = 0

    def add(self, op: NpuOp, layer: str) -> SSAValue:
        """Verifies at once, so that a fault is blamed on its own layer and unrolling ends in time."""
        self.count += 1
        require_operators(self.count)
        op.location = layer_location(layer)
        op.verify_()
        self.block.add_op(op)
        return op.result
