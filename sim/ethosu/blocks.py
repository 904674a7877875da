"""The order in which the NPU works through a kernel: OFM blocks by depth, then column, then row."""

from __future__ import annotations

import math

import numpy as np

from rabbet.dialects.boxes import ceil_div
from rabbet.dialects.ethosu import shram
from rabbet.dialects.ethosu.operations import DEPTH_MIXING, Kernel, Npu
from rabbet.dialects.npu.types import Array
from rabbet.sim.ethosu.footprint import Box
from rabbet.sim.ethosu.operands import MapOperand

_JOB_BYTES = 32


class Blocks:
    def __init__(self, npu: Npu, kernel: Kernel) -> None:
        self._npu, self._kernel = npu, kernel
        self._counts = [ceil_div(size, step) for size, step in zip(kernel.shape, kernel.block, strict=True)]
        self.count = math.prod(self._counts)

    def output(self, block: int) -> Box:
        rest, depth = divmod(block, self._counts[2])
        row, column = divmod(rest, self._counts[1])
        return self._written(0, row), self._written(1, column), self._written(2, depth)

    def job_input(self, job: int, operand: MapOperand) -> Box | None:
        """What a job reads, if there are that many. Kernels that mix channels take them in slices."""
        kernel, function = self._kernel, self._kernel.function
        step = depth = operand.shape[2]
        if function.kind in DEPTH_MIXING:
            held = shram.input_block(self._npu, function, kernel.block, depth, kernel.part_kernel)[2]
            step = min(int(held), _JOB_BYTES * 8 // function.ifm.bits)
        block, index = divmod(job, ceil_div(depth, step))
        if block >= self.count:
            return None
        rows, columns, channels = (
            self._read(axis, written, operand) for axis, written in enumerate(self.output(block))
        )
        return rows, columns, channels[index * step : (index + 1) * step]

    def writers(self) -> Array:
        """For each OFM element, the number of its block."""
        kernel = self._kernel
        return self._numbers(
            [np.arange(size) // step for size, step in zip(kernel.shape, kernel.block, strict=True)]
        )

    def last_readers(self, operand: MapOperand) -> Array:
        """For each element of an input, the last block to read it. Negative if none does."""
        lasts = [np.full(size, -self.count) for size in operand.shape]
        for axis, last in enumerate(lasts):
            for index in range(self._counts[axis]):
                read = self._read(axis, self._written(axis, index), operand)
                last[read.start : read.stop] = index
        return self._numbers(lasts)

    def _numbers(self, indices: list[Array]) -> Array:
        rows, columns, depths = np.ix_(*indices)
        return np.asarray((rows * self._counts[1] + columns) * self._counts[2] + depths)

    def _written(self, axis: int, index: int) -> range:
        step = self._kernel.block[axis]
        return range(index * step, min((index + 1) * step, self._kernel.shape[axis]))

    def _read(self, axis: int, written: range, operand: MapOperand) -> range:
        function, size = self._kernel.function, operand.shape[axis]
        if size == 1 or (axis == 2 and function.kind in DEPTH_MIXING):
            return range(size)
        if axis == 2:
            return written
        stride, pad = function.stride[axis], self._kernel.pad[axis]
        start, stop = written[0] * stride - pad, written[-1] * stride + function.span(axis) - pad
        if function.upscale:
            start, stop = start // 2, ceil_div(stop, 2)
        return range(max(start, 0), max(min(stop, size), 0))
