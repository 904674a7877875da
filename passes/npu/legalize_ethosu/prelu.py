"""PReLU, from its two straight lines."""

from __future__ import annotations

import math

import numpy as np
from xdsl.ir import SSAValue

from rabbet.dialects.npu.arithmetic import UNIT, centered, code_range
from rabbet.dialects.npu.base import Output, centered_constant, constant_of
from rabbet.dialects.npu.elementwise import AddOp, ConvertOp, MaximumOp, MulOp, PReluOp
from rabbet.dialects.npu.types import dtype_of, element_of, quantization_of, shape_of
from rabbet.dialects.npu.weighted import Window
from rabbet.passes.npu.legalize_ethosu.convolution import Filter
from rabbet.passes.npu.legalize_ethosu.decompose import Emitter, rule
from rabbet.passes.npu.legalize_ethosu.elementwise import positive_part

FILTER_PAYS_FROM = 32
"""With fewer pixels, fetching a scale record for each channel costs more than a filter saves."""


@rule(PReluOp)
def take_the_upper_line(op: PReluOp, emit: Emitter) -> SSAValue | None:
    """With constant slopes up to 1, `prelu(x, slope)` becomes `max(x, x * slope)`, if all 256 codes agree."""
    slopes, element = constant_of(op.rhs), element_of(op.result)
    if slopes is None or not _is_narrow(op) or shape_of(op.lhs) != shape_of(op.result):
        return None
    (low, high), slopes = code_range(dtype_of(op.lhs)), np.unique(slopes)
    codes, scaling = np.arange(low, high + 1)[:, None], op.positive_scaling()
    x = centered(codes, quantization_of(op.lhs))
    kept = op.clamp(scaling.apply(x) + quantization_of(element).zero_point)
    sloped = op.finish(x * centered(slopes, quantization_of(op.rhs)))
    if (np.maximum(kept, sloped) != op.evaluate(codes, slopes)).any():
        return None
    straight = ConvertOp(op.lhs, element, Output.scaled_by(scaling, *map(int, op.bounds())))
    return emit(MaximumOp(emit(straight), _times_slopes(emit, op, op.lhs, op.bounds()), element))


@rule(PReluOp)
def split_prelu(op: PReluOp, emit: Emitter) -> SSAValue:
    """Otherwise it becomes `max(x, 0) + min(x, 0) * slope`."""
    element = element_of(op.result)
    negative = emit(ConvertOp(op.lhs, element_of(op.lhs), Output(max=quantization_of(op.lhs).zero_point)))
    sloped = _times_slopes(emit, op, negative, code_range(dtype_of(element)))
    kept = positive_part(emit, op.lhs, op.positive_scaling(), element)
    return emit(AddOp(kept, sloped, element, Output.scaled_by(UNIT, *map(int, op.bounds()))))


def _is_narrow(op: PReluOp) -> bool:
    return all(dtype_of(value).itemsize == 1 for value in (*op.operands, op.result))


def _times_slopes(emit: Emitter, op: PReluOp, x: SSAValue, bounds: tuple[float, float]) -> SSAValue:
    """A depthwise filter is faster than a product, and does not read the slopes again for every block."""
    *pixels, depth = shape_of(x)
    by_channel = constant_of(op.rhs) is not None and shape_of(op.rhs) == (1, 1, 1, depth)
    if not (by_channel and _is_narrow(op) and math.prod(pixels) >= FILTER_PAYS_FROM):
        return emit(
            MulOp(x, op.rhs, element_of(op.result), Output.scaled_by(op.scaling(), *map(int, bounds)))
        )
    weights, no_bias = centered_constant(op.rhs).reshape(-1, 1, 1, 1), np.zeros(depth, np.int32)
    slopes = Filter(weights, no_bias, op.scaling(), bounds, element_of(op.result))
    return slopes.apply(emit, x, Window(), depthwise=True)
