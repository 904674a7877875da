"""The estimated cost of one kernel, by the formulas of Vela's performance model.

Sizes may be integers or numpy arrays, so the scheduler prices every block and tile at once with
the code that the simulator uses for one.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np

from rabbet.dialects.boxes import ceil_div, round_up
from rabbet.dialects.ethosu.hazards import LARGEST_BLOCKDEP
from rabbet.dialects.ethosu.operations import DEPTH_MIXING, ELEMENTWISE, WEIGHTED, Function, Kind
from rabbet.dialects.ethosu.shram import SUB_KERNEL, Sizes, input_block
from rabbet.dialects.mem.buffers import BRICK
from rabbet.targets.description import Device, Target

Extent = tuple[Sizes, Sizes, Sizes]

SCALE_RECORD_BYTES = 10
PIPELINE_STAGES = 4
"""A block's load, arithmetic, output and store overlap with those of other blocks."""
BUS_BYTES = 8


class Access(NamedTuple):
    """How a kernel reaches a feature map."""

    device: Device
    bricks: bool
    pitch: int
    """Bytes from one pixel to the next."""


class Job(NamedTuple):
    """Everything about a kernel that its cost depends on."""

    function: Function
    shape: Extent
    ifm_shape: Extent
    block: Extent
    part_kernel: Sizes
    ifm: Access
    ofm: Access
    ifm2: Access | None = None
    ifm2_is_one_element: bool = False
    scale_latency: Sizes = 0
    has_table: bool = False


class Cost(NamedTuple):
    compute: Sizes
    ifm_bytes: Sizes
    """Like the next two, inflated where bursts are shorter than the device's."""
    ifm2_bytes: Sizes
    ofm_bytes: Sizes
    weight_passes: Sizes
    drain: Sizes
    """Cycles lost when the kernel cannot start until the one before has finished."""


def kernel_cost(target: Target, job: Job, penalties: Sizes = False) -> Cost:
    """With `penalties`, bursts that odd or wide strides cut short are priced too."""
    f, npu = job.function, target.npu
    ifm_block = input_block(npu, f, job.block, job.ifm_shape[2], job.part_kernel)
    ifm_piece, piece = _smaller(ifm_block, job.ifm_shape), _smaller(job.block, job.shape)

    def inflation(access: Access, bits: int, block: Extent, held: Extent, writes: bool) -> Sizes:
        size, cores = bits // 8, npu.cores if writes else 1
        if access.bricks:
            burst = BRICK * size * block[1] * cores
        else:
            burst = np.minimum(block[2] * size, min(64, BRICK * size * cores)) if writes else block[2] * size
            if penalties is not False:
                unbroken = np.minimum(burst, _unbroken_bytes(access.pitch, held[2] * size, held[1]))
                burst = np.where(penalties, unbroken, burst)
        return access.device.burst / np.minimum(burst, access.device.burst)

    reading = inflation(job.ifm, f.ifm.bits, ifm_block, ifm_piece, False)
    writing = inflation(job.ofm, f.ofm.bits, job.block, piece, True)
    load = job.ifm.device.read_latency + _volume(ifm_piece) * reading / job.ifm.device.bytes_per_cycle
    store = job.ofm.device.write_latency + _volume(piece) * writing / job.ofm.device.bytes_per_cycle
    written = _stored(job.shape, job.ofm.bricks)
    ofm_bytes = written * (f.ofm.bits // 8) * writing
    rate = output_rate(target, job)

    if f.kind in ELEMENTWISE:
        rate = np.maximum(rate, ((load + store) / _volume(job.block) + rate) / PIPELINE_STAGES)
        read, ifm2_bytes = _stored(job.shape, job.ifm.bricks), 0
        if job.ifm2 and f.ifm2:
            count = (
                _stored((1, 1, 1), job.ifm.bricks) * (f.ifm2.bits > 8) if job.ifm2_is_one_element else read
            )
            ifm2_bytes = (
                count * (f.ifm2.bits // 8) * inflation(job.ifm2, f.ifm2.bits, ifm_block, ifm_piece, False)
            )
        ifm_bytes = read * (f.ifm.bits // 8) * reading
        return Cost(np.ceil(rate * written), ifm_bytes, ifm2_bytes, ofm_bytes, 0, load + store)

    positions = ceil_div(job.shape[0], piece[0]) * ceil_div(job.shape[1], piece[1])
    depths = ceil_div(job.shape[2], piece[2])
    arithmetic = _block_cycles(target, job, piece, ifm_piece[2])
    output = np.ceil(rate * _volume(piece))
    if f.kind in WEIGHTED:
        output = np.maximum(output, SCALE_RECORD_BYTES * piece[2] * job.scale_latency / 256)
    floor = (load + store + output + arithmetic) / PIPELINE_STAGES
    arithmetic, output = np.maximum(arithmetic, floor), np.maximum(output, floor)
    compute = np.maximum(arithmetic, output) * positions * depths + np.minimum(arithmetic, output)

    sub_kernels = ceil_div(f.taps[0], SUB_KERNEL) * ceil_div(f.taps[1], SUB_KERNEL)
    read = _stored((ifm_piece[0], ifm_piece[1], job.ifm_shape[2]), job.ifm.bricks) * sub_kernels * positions
    ifm_bytes = read * (depths if f.kind in DEPTH_MIXING else 1) * (f.ifm.bits // 8) * reading
    return Cost(np.floor(compute), ifm_bytes, 0, ofm_bytes, positions * (f.kind in WEIGHTED), load + store)


def drain_penalty(cost: Cost, blockdep: Sizes) -> Sizes:
    """What is lost of the overlap between two kernels, when the second must wait for the first."""
    return cost.drain * (LARGEST_BLOCKDEP - blockdep) / LARGEST_BLOCKDEP


def _block_cycles(target: Target, job: Job, piece: Extent, ifm_depth: Sizes) -> Sizes:
    """How long the multipliers take over one block."""
    f, npu = job.function, target.npu
    rows, columns, channels = npu.micro_block
    if rows == 2 and f.kind in WEIGHTED and f.taps[0] == 1:  # a single row is computed 1x4 rather than 2x2
        flat = (job.shape[0] == 1) & (job.shape[1] % 2 == 0)
        rows, columns = 2 - flat, 2 + 2 * flat
    down, across, deep = ceil_div(piece[0], rows), ceil_div(piece[1], columns), ceil_div(piece[2], channels)
    area, wide_input = down * across, f.ifm.bits == 16
    weight_load, wide = 4 * channels, f.wide_accumulator and wide_input and f.kind in WEIGHTED | {Kind.SUM}
    stall = (7 if wide else 3) if npu.macs == 32 else 3 if wide and npu.macs <= 128 else 2

    total = 0
    for taps, count in _sub_kernels(f).items():
        repeats: Sizes = 1
        if f.kind == Kind.DEPTHWISE:
            steps: Sizes = ceil_div(taps, 4)
            step = np.maximum(weight_load, 4 * area * (1 + wide_input))
        elif f.kind in DEPTH_MIXING:
            steps = np.where(job.part_kernel, ceil_div(taps, 2 if wide_input else 4), taps)
            repeats = np.where(job.part_kernel, ceil_div(ifm_depth, 8), 1)
            step = np.maximum(weight_load, 4 * area)
        else:
            steps, step = 1, max(4, taps) * area * (1 + (wide_input and npu.macs != 32))
        stalls = (area == 1) * np.where(deep == 1, steps, (steps - 1) * deep)
        if wide and npu.macs == 32:
            stalls = stalls + ((down == 1) | (across == 1)) * (deep > 1) * deep
        total += count * repeats * (step * steps * deep + stall * stalls)
    passes = ceil_div(job.ifm_shape[2], ifm_depth) if f.kind in DEPTH_MIXING else 1
    return total * passes / npu.cores


def _sub_kernels(function: Function) -> Counter[int]:
    """How many pieces of the window have each number of taps."""
    rows, columns = (
        [min(SUB_KERNEL, size - i) for i in range(0, size, SUB_KERNEL)] for size in function.taps
    )
    return Counter(height * width for height in rows for width in columns)


def output_rate(target: Target, job: Job) -> float:
    f, rates = job.function, target.rates
    if f.kind in ELEMENTWISE and f.ifm.bits == 32:
        rate = rates.binary_32 if job.ifm2 else rates.unary_32
    elif f.kind == Kind.MUL:
        rate = rates.mul_to_32 if f.ofm.bits == 32 else rates.mul
    elif f.wide_accumulator and f.ifm.bits == 16 and f.kind in WEIGHTED | {Kind.SUM}:
        rate = rates.mul
    else:
        rate = {Kind.ADD: rates.add, Kind.SUB: rates.add, Kind.MAX_POOL: rates.max_pool}.get(
            f.kind, rates.plain
        )
    return max(rate, rates.table) if job.has_table else rate


def _unbroken_bytes(pitch: int, pixel: Sizes, width: Sizes) -> Sizes:
    """The useful length of a burst in NHWC. One that starts between bus words wastes a word."""
    apart = pixel * pixel / (pixel + BUS_BYTES * (pitch % BUS_BYTES != 0) * (pixel > 1))
    return np.where(pixel == pitch, pixel * width, apart)


def _smaller(first: Extent, second: Extent) -> Extent:
    return np.minimum(first[0], second[0]), np.minimum(first[1], second[1]), np.minimum(first[2], second[2])


def _volume(shape: Extent) -> Sizes:
    return shape[0] * shape[1] * shape[2]


def _stored(shape: Extent, bricks: bool) -> Sizes:
    return shape[0] * shape[1] * (round_up(shape[2], BRICK) if bricks else shape[2])
