"""Refuses layers whose sums could wrap around, since each runtime would then give another result."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from rabbet.dialects.npu.arithmetic import Scaling, code_range
from rabbet.dialects.npu.base import ArithmeticOp, NpuOp, constant_of, layer_name
from rabbet.dialects.npu.reductions import SoftmaxOp
from rabbet.dialects.npu.signature import functions
from rabbet.dialects.npu.softmax import difference_scaling_16
from rabbet.dialects.npu.types import dtype_of, is_float, quantization_of
from rabbet.dialects.npu.weighted import WeightedOp
from rabbet.errors import RabbetError

ACCUMULATOR_BITS = {1: 32, 2: 40}
"""By the bytes of an input's code."""
LARGEST_FACTOR = 2**16
"""From here on, one step of a sum is more than the whole range of a 16-bit result."""


@dataclass(frozen=True)
class CheckAccumulators(ModulePass):
    """Refuses a layer if some input would overflow its accumulator, before or during rescaling."""

    name = "check-accumulators"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for layer in (layer for function in functions(op) for layer in function.body.ops):
            if isinstance(layer, WeightedOp) and not is_float(layer.input):
                _check_sums(layer)
            if isinstance(layer, NpuOp) and not any(map(is_float, (*layer.operands, layer.result))):
                _check_factor(layer)


def _implied_scaling(op: NpuOp) -> Scaling | None:
    if isinstance(op, SoftmaxOp) and dtype_of(op.input).itemsize == 2:
        return difference_scaling_16(quantization_of(op.input).scale * op.beta.value.data)
    if isinstance(op, ArithmeticOp) and not op.output.data.multipliers and dtype_of(op.result).itemsize <= 2:
        return op.implied_scaling()
    return None


def _check_factor(op: NpuOp) -> None:
    """Kernels shift a sum left in 32 bits before they multiply it."""
    if (scaling := _implied_scaling(op)) is None:
        return
    factors = (
        math.ldexp(abs(m), -shift) for m, shift in zip(scaling.multipliers, scaling.shifts, strict=True)
    )
    if max(factors) >= LARGEST_FACTOR:
        raise RabbetError(
            f"its scales would multiply a sum by {LARGEST_FACTOR:,} or more, which overflows;"
            " quantise the model again, with data that reaches this layer",
            layer_name(op),
        )


def _check_sums(op: WeightedOp) -> None:
    weights, bias = constant_of(op.weights), constant_of(op.bias)
    bits = ACCUMULATOR_BITS.get(dtype_of(op.input).itemsize)
    if weights is None or bias is None or bits is None:
        return
    low, high = (code - quantization_of(op.input).zero_point for code in code_range(dtype_of(op.input)))
    largest_product = (high - low) * 2 ** (8 * weights.itemsize)
    if op.terms() * largest_product + np.abs(bias, dtype=float).max() < 2 ** (bits - 1):
        return  # nearly every layer, without a look at its weights
    rows = op.filters().reshape(len(bias), -1)
    positive, negative = np.maximum(rows, 0).sum(1, float), np.minimum(rows, 0).sum(1, float)
    for sums in (bias + positive * high + negative * low, bias + positive * low + negative * high):
        if (beyond := np.flatnonzero((sums < -(2 ** (bits - 1))) | (sums >= 2 ** (bits - 1)))).size:
            raise RabbetError(
                f"the sum for channel {beyond[0]} could reach {sums[beyond[0]]:,.0f}, which overflows an"
                f" accumulator of {bits} bits; quantise the layer's weights with a larger scale",
                layer_name(op),
            )
