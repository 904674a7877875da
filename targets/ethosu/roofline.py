"""What an operator takes on an Ethos-U if it is tiled well, from its shapes alone.

Far coarser than `cost`, which needs the operator legalised and a block chosen, and a hundred times cheaper.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from rabbet.dialects.boxes import round_up
from rabbet.dialects.npu.base import ConstOp, NpuOp, constant_of
from rabbet.dialects.npu.elementwise import AligningOp, ProductOp, UnaryOp
from rabbet.dialects.npu.maps import as_map
from rabbet.dialects.npu.matmul import MatMulOp
from rabbet.dialects.npu.pools import PoolOp
from rabbet.dialects.npu.reductions import SoftmaxOp
from rabbet.dialects.npu.types import Array, shape_of
from rabbet.dialects.npu.weighted import ConvolutionOp, DepthwiseOp, TransposedConvOp, WeightedOp
from rabbet.targets.description import Target
from rabbet.targets.ethosu.cost import SCALE_RECORD_BYTES
from rabbet.targets.ethosu.weights import INPUT_GROUP

SHORTFALL = 1.05
"""Blocks at the edges, and memory latency, cost this much on top of the arithmetic."""
KERNEL_CYCLES = 250
"""To fetch a kernel's commands, and to fill and drain the pipeline."""
SOFTMAX_KERNELS = 20
FEWEST_MICRO_BLOCKS = 8
"""With fewer, the multipliers wait for the weights to be decoded."""
TAPS_AT_ONCE = 4
SAMPLED_WEIGHTS = 2048


class Demand(NamedTuple):
    cycles: float
    """Once the weights are in SRAM."""
    weight_bytes: float


def demand_of(op: NpuOp, target: Target, element_bytes: int) -> Demand:
    computed = [value for value in (*op.operands, op.result) if not isinstance(value.owner, ConstOp)]
    sizes = [math.prod(shape_of(value)) for value in computed]
    moving = sum(sizes) * element_bytes / target.device(target.budgeted).bytes_per_cycle
    elements = sizes[-1] if isinstance(op, WeightedOp) else max(sizes)
    busiest = max(_multiplying(op, target) * element_bytes, elements * _rate(op, target), moving)
    kernels = SOFTMAX_KERNELS if isinstance(op, SoftmaxOp) else 1
    weights = constant_of(op.weights) if isinstance(op, WeightedOp) else None
    packed = 0 if weights is None else _entropy(weights) + SCALE_RECORD_BYTES * shape_of(op.result)[-1]
    return Demand(SHORTFALL * busiest + KERNEL_CYCLES * kernels, packed)


def _multiplying(op: NpuOp, target: Target) -> float:
    """Each cycle, each element of a micro-block takes one tap of one channel, or of a group of inputs."""
    if not isinstance(op, WeightedOp | PoolOp | MatMulOp):
        return 0
    (_, rows, columns, channels), npu = as_map(shape_of(op.result)), target.npu
    down, across, deep = npu.micro_block
    pixels = min(round_up(a, down) * round_up(b, across) for a, b in ((rows, columns), (columns, rows)))
    blocks = max(pixels / (down * across), FEWEST_MICRO_BLOCKS) * round_up(channels, deep) / deep / npu.cores
    taps = math.prod(op.window.data.size) if isinstance(op, ConvolutionOp | PoolOp) else 1
    if isinstance(op, DepthwiseOp | PoolOp):
        return blocks * round_up(taps, TAPS_AT_ONCE)
    inputs = shape_of(op.weights if isinstance(op, WeightedOp) else op.lhs)[-1]
    if isinstance(op, TransposedConvOp):
        blocks /= math.prod(op.window.data.stride)
    groups = round_up(inputs, INPUT_GROUP) // INPUT_GROUP
    steps = min(taps * round_up(groups, TAPS_AT_ONCE), groups * round_up(taps, TAPS_AT_ONCE))
    recast = 2 * taps * inputs / INPUT_GROUP  # `recast-layers` fills thin groups about half
    return blocks * min(steps, max(recast, TAPS_AT_ONCE))


def _rate(op: NpuOp, target: Target) -> float:
    rates = target.rates
    match op:
        case AligningOp():
            return rates.add
        case ProductOp():
            return rates.mul
        case UnaryOp():
            return rates.table
        case SoftmaxOp():
            return rates.add * 2 + rates.table + rates.binary_32 * 3
    return rates.plain


def _entropy(weights: Array) -> float:
    """In bytes, from a sample. Floats count as they would be quantised."""
    sample = weights.ravel()[:: weights.size // SAMPLED_WEIGHTS | 1]
    if sample.dtype.kind == "f":
        sample = np.nan_to_num(sample, posinf=0, neginf=0)
        sample = np.round(sample / (np.abs(sample).max() or 1) * 127)
    shares = np.unique(sample, return_counts=True)[1] / len(sample)
    return float(-shares @ np.log2(shares)) * weights.size / 8
