"""The `npu` operators inside a layer, seen from outside as one operator."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from xdsl.ir import Block, SSAValue

from rabbet.dialects.boxes import Box, Reach, Shape, hull, is_empty, slices
from rabbet.dialects.npu.base import ConstOp, NpuOp
from rabbet.dialects.npu.types import Array, dtype_of, shape_of


class Body:
    """Make one and keep it: it remembers the operators' reach."""

    def __init__(self, block: Block) -> None:
        assert block.last_op is not None
        self.arguments = block.args
        self.result = block.last_op.operands[0]
        self.shape: Shape = shape_of(self.result)
        self.operators = [op for op in block.ops if isinstance(op, NpuOp) and not isinstance(op, ConstOp)]

    @cached_property
    def _edges(self) -> list[tuple[SSAValue, SSAValue, list[tuple[Reach, int]]]]:
        return [
            (op.result, operand, list(zip(op.reach(index), shape_of(operand), strict=True)))
            for op in reversed(self.operators)
            for index, operand in enumerate(op.operands)
            if not isinstance(operand.owner, ConstOp)
        ]

    def _boxes(self, box: Box) -> dict[SSAValue, Box]:
        boxes = {self.result: box}
        for result, operand, axes in self._edges:
            wanted = boxes[result]
            if is_empty(wanted):
                needed: Box = ((0, 0),) * len(axes)
            else:
                needed = tuple(reach.needed(wanted, size) for reach, size in axes)
            boxes[operand] = hull(boxes[operand], needed) if operand in boxes else needed
        return boxes

    def input_boxes(self, box: Box) -> list[Box]:
        """What a box of the result reads of each input. It may be empty."""
        boxes = self._boxes(box)
        return [boxes[argument] for argument in self.arguments]

    def evaluate_box(self, box: Box, *inputs: Array) -> Array:
        """Part of the result, from inputs of full shape that are valid within `input_boxes`."""
        boxes = self._boxes(box)
        values: dict[SSAValue, Array] = dict(zip(self.arguments, inputs, strict=True))
        for op in self.operators:
            operands = [
                v.owner.evaluate() if isinstance(v.owner, ConstOp) else values[v] for v in op.operands
            ]
            values[op.result] = np.zeros(shape_of(op.result), dtype_of(op.result))
            if not is_empty(part := boxes[op.result]):
                values[op.result][slices(part)] = op.evaluate_box(part, *operands)
        return values[self.result][slices(box)]
