"""A model's SRAM and cycles in closed form, from its operators as they were imported."""

from __future__ import annotations

import math
from itertools import accumulate
from typing import NamedTuple

from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from rabbet.dialects.cascade.plan import Memory
from rabbet.dialects.npu.base import ConstOp, NpuOp
from rabbet.dialects.npu.elementwise import ConvertOp
from rabbet.dialects.npu.maps import as_map, is_map
from rabbet.dialects.npu.movement import ReshapeOp
from rabbet.dialects.npu.types import dtype_of, is_float, shape_of
from rabbet.dialects.npu.weighted import WeightedOp
from rabbet.targets.description import Target
from rabbet.targets.ethosu.roofline import Demand, demand_of

STRIPE_ROWS = 2
LONGEST_CASCADE = 16
SLICE_BYTES = 4096
"""Room for the weights of a layer that runs alone, which come in slices."""


class _Tensor(NamedTuple):
    size: int
    row: int
    producer: int
    """-1 for an input of the model."""
    readers: list[tuple[int, int | None]]
    """Each with the rows that it needs for a stripe, or None if it needs them all."""


class Outline:
    """A float model is taken as if it were quantised to codes of `code_bytes`."""

    def __init__(self, function: FuncOp, target: Target, code_bytes: int) -> None:
        ops = [op for op in function.body.ops if isinstance(op, NpuOp) and not isinstance(op, ConstOp)]
        quantized = any(isinstance(op, WeightedOp) and not is_float(op.result) for op in ops)
        self.demands: list[Demand] = []
        self.rate = target.device(Memory.CONSTANTS).bytes_per_cycle
        tensors: dict[SSAValue, _Tensor] = {}

        def width(value: SSAValue) -> int:
            return code_bytes if is_float(value) and not quantized else dtype_of(value).itemsize

        def add(value: SSAValue) -> None:
            shape = as_map(shape_of(value))
            size = math.prod(shape) * width(value)
            tensors[value] = _Tensor(size, size // shape[1], len(self.demands) - 1, [])

        for argument in function.args:
            add(argument)
        for op in ops:
            if isinstance(op, ReshapeOp) and op.input in tensors:
                tensors[op.result] = tensors[op.input]
                tensors[op.input].readers.append((len(self.demands) - 1, None))
                continue
            on_cpu = isinstance(op, ConvertOp) and op.mixes_floats_and_integers()
            for at, operand in enumerate(op.operands):
                if operand in tensors:
                    tensors[operand].readers.append((len(self.demands), None if on_cpu else _rows(op, at)))
            self.demands.append(Demand(0, 0) if on_cpu else demand_of(op, target, width(op.result)))
            add(op.result)
        *_, terminator = function.body.ops
        for output in filter(tensors.__contains__, terminator.operands):
            tensors[output].readers.append((len(self.demands), None))
        self.tensors = [t for t in {id(t): t for t in tensors.values()}.values() if t.readers]

    def needs(self) -> list[int]:
        """The bytes in use during each operator, when cascades keep the peak as low as they can."""
        count = len(self.demands)
        ending: list[list[_Tensor]] = [[] for _ in range(count + 1)]
        changes = [0] * (count + 2)
        for tensor in self.tensors:
            ending[last := max(tensor.readers[-1][0], 0)].append(tensor)
            changes[tensor.producer + 1] += tensor.size
            changes[last + 1] -= tensor.size
        across = list(accumulate(changes))
        best = [(0, 0, 0)]  # for each cut: the peak so far, the cut before, and the bytes since
        for stop in range(1, count + 1):
            options, weights, dying = [], 0.0, list[_Tensor]()
            for first in reversed(range(max(stop - LONGEST_CASCADE, 0), stop)):
                weights += self.demands[first].weight_bytes
                dying += ending[first]
                held = weights if stop - first > 1 else min(weights, SLICE_BYTES)
                need = round(held + _cascade_bytes(dying, across[first], across[stop]))
                options.append((max(best[first][0], need), -first, need))
            peak, first, need = min(options)
            best.append((peak, -first, need))
        needs: list[int] = []
        while (stop := count - len(needs)) > 0:
            _, first, need = best[stop]
            needs += [need] * (stop - first)
        return needs[::-1]

    def cycles(self, room: list[float]) -> float:
        """Weights are fetched while earlier operators run, as far ahead as the free bytes allow."""
        total = ahead = 0.0
        for (cycles, weight_bytes), free in zip(self.demands, room, strict=True):
            cycles = max(cycles, (weight_bytes - ahead) / self.rate)
            total, ahead = total + cycles, min(ahead + cycles * self.rate - weight_bytes, free)
        return total


def _rows(op: NpuOp, operand: int) -> int | None:
    if not (is_map(shape_of(op.operands[operand])) and is_map(shape_of(op.result))):
        return None
    reach = op.reach(operand)[1]
    return (STRIPE_ROWS - 1) * reach.stride + reach.window if reach.axis == 1 else None


def _cascade_bytes(dying: list[_Tensor], before: int, after: int) -> int:
    """Inner tensors are rings. The result may overwrite the rows of an input that have been read."""
    rings = 0
    for tensor in dying:
        rows = [rows for _, rows in tensor.readers if rows]
        ring = min(sum(rows) * tensor.row, tensor.size) if len(rows) == len(tensor.readers) else tensor.size
        rings += ring
    return rings + max(before, after)
