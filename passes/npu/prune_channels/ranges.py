"""Interval analysis: the least and the greatest code of each channel, for any input of the model."""

from __future__ import annotations

from itertools import product

import numpy as np
from xdsl.ir import Block, SSAValue

from rabbet.dialects.npu.arithmetic import code_range
from rabbet.dialects.npu.base import NpuOp, constant_of, known_codes
from rabbet.dialects.npu.elementwise import AddOp, ChoosingOp, ConvertOp, ElementwiseOp, MulOp, SubOp
from rabbet.dialects.npu.integer import LookupOp
from rabbet.dialects.npu.movement import ConcatOp, PadOp, ReshapeOp, ResizeOp, Sampling, SliceOp, TransposeOp
from rabbet.dialects.npu.pools import PoolOp
from rabbet.dialects.npu.reductions import ExtremeOp, SummingOp
from rabbet.dialects.npu.types import Array, dtype_of, quantization_of
from rabbet.dialects.npu.weighted import DepthwiseOp, WeightedOp
from rabbet.passes.npu.flow import (
    carried_operands,
    channel_count,
    mixes_channels,
    sees_padding,
    weight_table,
)

MONOTONIC = AddOp | SubOp | MulOp | ChoosingOp | ConvertOp
"""In each operand while the others stay fixed, so that the extremes lie at corners."""
WIDEST_EXACT_BYTES = 2
"""Sums of products of such codes are exact in the floats that BLAS needs."""


class Ranges:
    """`ranges[value]` has a row of least codes and a row of greatest codes, with a column per channel."""

    def __init__(self, block: Block) -> None:
        self._known: dict[SSAValue, Array] = {}
        for op in block.ops:
            if isinstance(op, NpuOp) and (extremes := self._extremes(op)) is not None:
                self._known[op.result] = _hull(extremes)

    def __getitem__(self, value: SSAValue) -> Array:
        if value in self._known:
            return self._known[value]
        if (codes := constant_of(value)) is not None:
            return _hull(codes.reshape(-1, channel_count(value)))
        return _any_code(value)

    def _extremes(self, op: NpuOp) -> Array | None:
        """Rows of codes between which the result lies. None if nothing is known."""
        carried = carried_operands(op)
        if isinstance(op, WeightedOp) and (carried or mixes_channels(op)):
            return self._weighted(op)
        if not carried or any(dtype_of(value).itemsize > WIDEST_EXACT_BYTES for value in carried):
            return None
        first = self[carried[0]]
        match op:
            case ElementwiseOp() | LookupOp():
                return self._elementwise(op)
            case PoolOp() | ExtremeOp():
                return op.clamp(first)
            case SummingOp():
                return op.finish((first - quantization_of(op.input).zero_point) * op.count())
            case PadOp():
                return np.vstack([first, np.full_like(first, quantization_of(op.input).zero_point)])
            case ResizeOp() if op.resampling.data.sampling == Sampling.NEAREST:
                return first
            case ConcatOp() | ReshapeOp() | SliceOp() | TransposeOp():
                return np.vstack([self[value] for value in carried])
        return None

    def _weighted(self, op: WeightedOp) -> Array | None:
        if max(dtype_of(op.input).itemsize, dtype_of(op.weights).itemsize) > WIDEST_EXACT_BYTES:
            return None
        low, high = self[op.input] - quantization_of(op.input).zero_point
        if sees_padding(op):
            low, high = np.minimum(low, 0), np.maximum(high, 0)
        weights, bias = weight_table(op), known_codes(op.bias)

        def total(table: Array, inputs: Array) -> Array:
            summed = table.sum(1, np.float64)
            return np.asarray(summed[:, 0] * inputs if isinstance(op, DepthwiseOp) else summed @ inputs)

        spread = high - low
        base, rise = total(weights, low), total(np.maximum(weights, 0), spread)
        fall = total(weights, spread) - rise
        return op.biased(np.stack([base + fall, base + rise]), bias)

    def _elementwise(self, op: ElementwiseOp | LookupOp) -> Array:
        mapped = op.operands[: 1 if isinstance(op, LookupOp) else None]
        ranges = [np.broadcast_to(self[value], (2, channel_count(op.result))) for value in mapped]
        corners = np.array(list(product(*ranges))).swapaxes(0, 1)
        operands = [codes.astype(dtype_of(value)) for codes, value in zip(corners, mapped, strict=True)]
        if isinstance(op, LookupOp):
            if (table := constant_of(op.table)) is None:
                return _any_code(op.result)
            operands.append(table)
        extremes = _hull(op.evaluate(*operands))
        fixed = np.all([low == high for low, high in ranges], axis=0)
        return np.where(fixed | isinstance(op, MONOTONIC), extremes, _any_code(op.result))


def _hull(rows: Array) -> Array:
    return np.array([rows.min(0), rows.max(0)], np.int64)


def _any_code(value: SSAValue) -> Array:
    return np.array(code_range(dtype_of(value)))[:, None].repeat(channel_count(value), 1)
