"""A short division for 8-bit softmax, and the table that makes it agree with TFLite on every input.

An output depends on two numbers: the entry `e` of the table of exponentials, and the row's total `S`.
TFLite's reciprocal of `S` is a few parts in 2**30 off, and copying those errors takes 22 kernels. Yet
they matter only where `e / S` all but lies on the boundary between two outputs. So this takes a plainer
reciprocal, in 14 kernels, and then moves each entry within the low bits that the total ignores until all
its boundaries fall where TFLite's do. Both reciprocals fall strictly as `S` grows, so agreeing on either
side of each boundary, and at the least and greatest total, is agreeing everywhere.
"""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import i32
from xdsl.ir import SSAValue

from rabbet.dialects.npu.arithmetic import divide_away
from rabbet.dialects.npu.elementwise import MulOp, SubOp
from rabbet.dialects.npu.fixed_point import ONE
from rabbet.dialects.npu.integer import LeadingZerosOp, ShiftLeftOp
from rabbet.dialects.npu.softmax import SUM_BITS, quotients_8
from rabbet.dialects.npu.types import Array
from rabbet.passes.legalize_ethosu.decompose import Emitter, constant
from rabbet.passes.legalize_ethosu.elementwise import UNSCALED, shifted_by

LEAST_TOTAL = 1 << 31 - SUM_BITS
"""What the largest element of a row adds."""
RECIPROCAL_BITS = 49
"""The reciprocal is `2**49 / S`, which is at most 2**30."""
QUOTIENT_BITS = RECIPROCAL_BITS + SUM_BITS - 8
MOST_CLASSES = 32
"""With more, neighbouring totals could share a reciprocal."""
BIASES = range(2, 18)
"""Each raises the reciprocal by another part in 2**29, and so rounds it differently."""
STEPS = 4
UNIT_BITS = 29
"""The fraction bits of `S * estimate`, which approaches 1."""


class Fit(NamedTuple):
    table: Array
    bias: int


def short_reciprocal(emit: Emitter, total: SSAValue, bias: int) -> SSAValue:
    """`2**49 / total`: a guess from the leading zeros, then steps of `x * (k - total * x)`."""
    seed, targets = _newton_constants()
    estimate = emit(ShiftLeftOp(emit.scalar(seed), emit(LeadingZerosOp(total))))
    for target in (*targets[:-1], targets[-1] + bias):
        product = emit(MulOp(total, estimate, i32, shifted_by(RECIPROCAL_BITS - UNIT_BITS)))
        factor = emit(SubOp(emit.scalar(target), product, i32, UNSCALED))
        estimate = emit(MulOp(estimate, factor, i32, shifted_by(UNIT_BITS)))
    return estimate


@cache
def _newton_constants() -> tuple[int, list[int]]:
    """The seed and each `k`. Taking `k` as the sum of the range's ends leaves the narrowest range."""

    def narrow(low: float) -> tuple[list[float], float]:
        high, targets = 2 * low, []
        for _ in range(STEPS):
            targets.append(low + high)
            low, high = low * high, (low + high) ** 2 / 4
        return targets, high

    low = narrow(1)[1] ** -(2.0**-STEPS)  # each step squares the scale, and the last must end at 1
    return round(low * 2 ** (RECIPROCAL_BITS - 31)), [round(k * 2**UNIT_BITS) for k in narrow(low)[0]]


def fit_exponentials(table: Array, classes: int) -> Fit | None:
    """A table that gives TFLite's outputs with the short reciprocal, if there is one."""
    if classes > MOST_CLASSES:
        return None
    terms = divide_away(table, 2**SUM_BITS)
    entry, totals = _deciding_cases(table, terms, classes)
    wanted = np.minimum(quotients_8(table[entry], totals, 8), 255)
    for bias in BIASES:
        emit = Emitter(())  # on a constant, it evaluates the very operators that will run
        reciprocals = constant(
            short_reciprocal(emit, emit.const(totals.reshape(1, 1, 1, -1), i32), bias)
        ).ravel()
        low, high = (np.clip((terms << SUM_BITS) + end, 0, ONE) for end in (-(2**11), 2**11 - 1))
        least, beyond = (-(-(2 * wanted + side << QUOTIENT_BITS - 1) // reciprocals) for side in (-1, 1))
        np.maximum.at(low, entry, least)
        np.minimum.at(high, entry, np.where(wanted < 255, beyond - 1, ONE))
        if (low <= high).all():
            return Fit(np.clip(table, low, high), bias)
    return None


def _deciding_cases(table: Array, terms: Array, classes: int) -> tuple[Array, Array]:
    """Pairs of an entry and a total: around each boundary, and at both ends of what a row can sum to."""
    least = terms + LEAST_TOTAL * (np.arange(256) > 0)
    most = np.maximum(terms + LEAST_TOTAL * (classes - 1), least)
    boundaries = table[:, None] // (2 * np.arange(255) + 1 << SUM_BITS - 9)  # where `e / S` is a half step
    entry, step = np.nonzero((boundaries >= least[:, None] - 2) & (boundaries <= most[:, None] + 2))
    near = np.clip(boundaries[entry, step] + np.arange(-1, 3)[:, None], least[entry], most[entry])
    every = np.arange(256)
    return np.concatenate([*[entry] * len(near), every, every]), np.concatenate([*near, least, most])
