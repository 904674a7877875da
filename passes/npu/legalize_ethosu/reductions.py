"""Reductions over any axes, from pools over rows and columns and the sum over channels."""

from __future__ import annotations

import math

import numpy as np
from xdsl.dialects.builtin import i16, i32
from xdsl.ir import SSAValue

from rabbet.dialects.npu.arithmetic import UNIT, Scaling, code_range, largest_distance
from rabbet.dialects.npu.base import Output
from rabbet.dialects.npu.elementwise import ConvertOp, SubOp
from rabbet.dialects.npu.integer import ZeroExtendOp
from rabbet.dialects.npu.maps import as_map, is_map
from rabbet.dialects.npu.movement import TransposeOp
from rabbet.dialects.npu.placement import RetypeOp
from rabbet.dialects.npu.pools import MaxPoolOp
from rabbet.dialects.npu.reductions import ArgMaxOp, ReduceMaxOp, ReduceMinOp, ReduceOp, SummingOp, SumOp
from rabbet.dialects.npu.types import dtype_of, element_of, plain_type, quantization_of, quantized, shape_of
from rabbet.dialects.npu.weighted import Window
from rabbet.passes.npu.legalize_ethosu.decompose import BeyondLimits, Emitter, rule
from rabbet.passes.npu.legalize_ethosu.elementwise import UNSCALED, number, pinned
from rabbet.targets.ethosu import limits


def _along_width(emit: Emitter, op: ReduceOp, last: bool = False) -> SSAValue:
    """The input as `[1, before, reduced, after]`. With `last`, nothing comes after."""
    shape = shape_of(op.input)
    reduced = [axis for axis in op.axes.get_values() if shape[axis] > 1]
    kept = [axis for axis in range(len(shape)) if axis not in reduced]
    after = [] if last else [axis for axis in kept if axis > max(reduced, default=-1)]
    order = [*kept[: len(kept) - len(after)], *reduced, *after]
    view = 1, -1, op.count(), math.prod(shape[axis] for axis in after)
    return emit.reshape(emit(TransposeOp(op.input, order)), view)


@rule(SummingOp)
def sum_plain_codes(op: SummingOp, emit: Emitter) -> SSAValue | None:
    """The codes are summed with their zero point, which a second kernel removes as it rescales."""
    q, count, element = quantization_of(op.input), op.count(), element_of(op.result)
    if count == 1:
        return emit(ConvertOp(op.input, element, pinned(op)))
    if not limits.summed_zero_point.broken_by(op):
        return None
    codes, axes = emit(RetypeOp(op.input, plain_type(q.storage))), op.axes.get_values()
    if count * largest_distance(codes) < 2**15:
        total = emit(
            RetypeOp(emit(SumOp(codes, axes, i16, UNSCALED)), quantized(np.int16, 1, count * q.zero_point))
        )
    else:
        total = emit(SumOp(codes, axes, i32, UNSCALED))
        total = emit(SubOp(total, number(emit, count * q.zero_point, total), i32, UNSCALED))
    return emit(ConvertOp(total, element, pinned(op)))


@rule(SummingOp)
def sum_any_axes(op: SummingOp, emit: Emitter) -> SSAValue | None:
    """The reduced axes become the width of an average pool or, if they come last, the channels of a sum."""
    shape, axes, element = shape_of(op.input), op.axes.get_values(), element_of(op.result)
    wide = dtype_of(op.input) == np.int32  # which only the sum over channels reads
    if limits.reduced_window(op) and not wide:
        return None
    if op.count() > limits.LONGEST_AXIS:
        return _sum_in_two_steps(op, emit)
    if axes == (len(shape) - 1,):
        if is_map(shape):
            return None
        total = SumOp(emit.reshape(op.input, as_map(shape)), [3], element, pinned(op))
    elif shape_of(lined_up := _along_width(emit, op, last=wide))[3] > 1:
        total = SumOp(lined_up, [2], element, pinned(op))
    else:
        total = SumOp(emit.reshape(lined_up, (1, -1, 1, op.count())), [3], element, pinned(op))
    return emit.reshape(emit(total), shape_of(op.result))


def _sum_in_two_steps(op: SummingOp, emit: Emitter) -> SSAValue:
    count = op.count()
    piece = next((size for size in range(limits.LONGEST_AXIS, 1, -1) if count % size == 0), count)
    if piece == count:
        raise BeyondLimits(f"{limits.axis_length.rule}, not {count}")
    pieces = emit.reshape(_along_width(emit, op, last=True), (1, -1, count // piece, piece))
    sums = emit.reshape(emit(SumOp(pieces, [3], i32, UNSCALED)), (1, -1, 1, count // piece))
    return emit.reshape(emit(SumOp(sums, [3], element_of(op.result), pinned(op))), shape_of(op.result))


@rule(ReduceMaxOp)
def pool_the_maximum(op: ReduceMaxOp, emit: Emitter) -> SSAValue:
    """The reduced axes become the window of a max pool."""
    size = limits.reduced_window(op)
    image = op.input if size else _along_width(emit, op)
    pooled = emit(MaxPoolOp(image, Window(size or (1, op.count())), op.output.data))
    return emit.reshape(pooled, shape_of(op.result))


@rule(ReduceMinOp)
def mirror_the_minimum(op: ReduceMinOp, emit: Emitter) -> SSAValue:
    """`min(x)` becomes `c - max(c - x)`, where `c` is the sum of the least and the greatest code."""
    codes, ends = plain_type(dtype_of(op.input)), sum(code_range(dtype_of(op.input)))
    mirrored = emit(SubOp(number(emit, ends, op.input), emit(RetypeOp(op.input, codes)), codes, UNSCALED))
    largest = emit(ReduceMaxOp(mirrored, op.axes.get_values(), codes))
    output = Output.scaled_by(UNIT, *map(int, op.bounds()))
    return emit(
        RetypeOp(emit(SubOp(number(emit, ends, largest), largest, codes, output)), element_of(op.result))
    )


@rule(ArgMaxOp)
def find_the_first_maximum(op: ArgMaxOp, emit: Emitter) -> SSAValue | None:
    """The index is `-max((x - max(x)) * n - index)` in saturating int16, for an axis of size `n`."""
    x, axes, count = op.input, op.axes.get_values(), op.count()
    if count >= 2**15:
        return None
    peak = emit(ReduceMaxOp(x, axes, element_of(x)))
    shortfall = emit(SubOp(x, peak, i16, Output.scaled_by(Scaling((count,), (0,)))))
    along = [count if axis in axes else 1 for axis in range(len(shape_of(x)))]
    keys = emit(SubOp(shortfall, emit.const(np.arange(count, dtype=np.int16).reshape(along)), i16, UNSCALED))
    best = emit(ReduceMaxOp(keys, axes, i16))
    if dtype_of(op.result) != np.int64:
        output = Output.scaled_by(UNIT, *map(int, op.bounds()))
        return emit(SubOp(number(emit, 0, best), best, element_of(op.result), output))
    if op.output.data != Output():
        return None
    index = emit(SubOp(number(emit, 0, best), best, i32, UNSCALED))
    return emit.reshape(emit(ZeroExtendOp(emit.reshape(index, (1, 1, -1, 1)))), shape_of(op.result))
