"""The block that an importer fills."""

from __future__ import annotations

from dataclasses import dataclass, field

from xdsl.ir import Block, SSAValue

from rabbet.dialects.npu.base import NpuOp, layer_location
from rabbet.dialects.npu.capacity import MOST_MOVES_IN_A_ROW, require_operators
from rabbet.dialects.npu.elementwise import ConvertOp
from rabbet.dialects.npu.movement import MoveOp
from rabbet.dialects.verifying import require


@dataclass
class Appender:
    block: Block = field(default_factory=Block)
    count: int = 0
    moves_before: dict[SSAValue, int] = field(default_factory=dict)

    def add(self, op: NpuOp, layer: str) -> SSAValue:
        """Verifies at once, so that a fault is blamed on its own layer and unrolling ends in time."""
        self.count += 1
        require_operators(self.count)
        if isinstance(op, MoveOp | ConvertOp) and len(op.operands) == 1:
            moves = self.moves_before[op.result] = self.moves_before.get(op.operands[0], 0) + 1
            require(
                moves <= MOST_MOVES_IN_A_ROW,
                f"at most {MOST_MOVES_IN_A_ROW} operators in a row may only move data",
            )
        op.location = layer_location(layer)
        op.verify_()
        self.block.add_op(op)
        return op.result
