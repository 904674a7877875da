"""A short division for 8-bit softmax, and the table that makes it agree with TFLite on every input.

An output depends on two numbers: the entry `e` of the table of exponentials, and the row's total `S`.
TFLite's reciprocal of `S` is a few parts in 2**30 off, and copying those errors takes 23 kernels. Yet
they matter only where `e / S` all but lies on the boundary between two outputs. So this divides in 15
kernels, and then moves each entry within the low bits that the total ignores until all its boundaries
fall where TFLite's do. Both reciprocals fall strictly as `S` grows, so agreeing on either side of each
boundary, and at the least and the greatest total, is agreeing everywhere.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import i32
from xdsl.ir import Block, SSAValue

from rabbet.dialects.boxes import ceil_div
from rabbet.dialects.npu.arithmetic import divide_away
from rabbet.dialects.npu.base import NpuOp
from rabbet.dialects.npu.elementwise import MulOp, SubOp
from rabbet.dialects.npu.fixed_point import ONE
from rabbet.dialects.npu.integer import LeadingZerosOp, ShiftLeftOp
from rabbet.dialects.npu.softmax import SUM_BITS, quotients_8
from rabbet.dialects.npu.types import Array, tensor_type
from rabbet.passes.npu.legalize_ethosu.decompose import Emitter
from rabbet.passes.npu.legalize_ethosu.elementwise import UNSCALED, shifted_by

LEAST_TOTAL = 1 << 31 - SUM_BITS
"""What the largest element of a row adds."""
RECIPROCAL_BITS = 49
"""The reciprocal is `2**49 / S`, which is about 2**30 at most."""
QUOTIENT_BITS = RECIPROCAL_BITS + SUM_BITS - 8
MOST_CLASSES = 32
"""With more, neighbouring totals could share a reciprocal."""
STEPS = 4
UNIT_BITS = 27
"""The fraction bits of `S * estimate`, whose rounding is then about as coarse as TFLite's errors."""
VARIANTS = np.arange(512)
"""Sequences that differ a little in their first and last constant, and so in how they round."""
CLOSEST_CALLS, FULL_TRIALS = 128, 4
SAME_TERM = -(2**SUM_BITS) // 2, 2**SUM_BITS // 2 - 1
"""How far an entry can be from its term of the total, and still round to it."""


class Fit(NamedTuple):
    table: Array
    variant: int


def short_reciprocal(emit: Emitter, total: SSAValue, variant: int) -> SSAValue:
    """`2**49 / total`: a guess from the leading zeros, then `x * (k - total * x)`."""
    return _newton(emit, total, *(emit.const(column, i32) for column in _constants(variant)))


def _newton(emit: Emitter, total: SSAValue, seed: SSAValue, *targets: SSAValue) -> SSAValue:
    estimate = emit(ShiftLeftOp(seed, emit(LeadingZerosOp(total))))
    for target in targets:
        product = emit(MulOp(total, estimate, i32, shifted_by(RECIPROCAL_BITS - UNIT_BITS)))
        factor = emit(SubOp(target, product, i32, UNSCALED))
        estimate = emit(MulOp(estimate, factor, i32, shifted_by(UNIT_BITS)))
    return estimate


def _constants(variants: Array | int) -> list[Array]:
    """The seed and each `k`, with a column per variant."""
    # The last `k` errs upward, since the greatest entry has room only to make up for that.
    (seed, targets), (nudge, excess) = _newton_constants(), np.divmod(variants, 16)
    values = seed + nudge, *targets[:-1], targets[-1] + 1 + excess
    return [np.asarray(value, np.int32).reshape(1, 1, -1, 1) for value in values]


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


def reciprocals(totals: Array, variants: Array | int) -> Array:
    """A row per variant, from the very operators that will run."""
    arguments, ops = _division()
    given = totals.reshape(1, 1, 1, -1).astype(np.int32), *_constants(variants)
    values = dict(zip(arguments, given, strict=True))
    for op in ops:
        values[op.result] = op.evaluate(*(values[operand] for operand in op.operands))
    return np.asarray(values[ops[-1].result][0, 0])


@cache
def _division() -> tuple[Sequence[SSAValue], list[NpuOp]]:
    """Built once, since that takes longer than evaluating. Elementwise operators take any shape."""
    emit, block = Emitter(()), Block(arg_types=[tensor_type((1, 1, 1, 1), i32)] * (2 + STEPS))
    _newton(emit, *block.args)
    return block.args, emit.ops


def fit_exponentials(table: Array, classes: int) -> Fit | None:
    """A table and a variant that give TFLite's outputs on every row, if the search finds any."""
    if classes > MOST_CLASSES:
        return None
    terms = divide_away(table, 2**SUM_BITS)
    entries, totals = _deciding_cases(table, terms, classes)
    wanted = np.minimum(quotients_8(table[entries], totals, 8), 255)

    def ranges(variants: Array, cases: Array | slice) -> tuple[Array, Array]:
        """For each variant, the least and the greatest value of each entry that suit some cases."""
        low, high = (
            np.tile(np.clip((terms << SUM_BITS) + end, 0, ONE), (len(variants), 1)) for end in SAME_TERM
        )
        steps, divisors = wanted[cases], reciprocals(totals[cases], variants)
        least, beyond = (ceil_div(2 * steps + side << QUOTIENT_BITS - 1, divisors) for side in (-1, 1))
        np.maximum.at(low.T, entries[cases], least.T)
        np.minimum.at(high.T, entries[cases], np.where(steps < 255, beyond - 1, ONE).T)
        return low, high

    # Every variant is tried on the closest calls, and the few that pass are tried on all cases.
    quotients = table[entries] / (totals << SUM_BITS - 8)
    closest = np.argsort(np.abs(quotients % 1 - 0.5) / np.maximum(quotients, 0.5), kind="stable")[
        :CLOSEST_CALLS
    ]
    for candidates in (VARIANTS[:16], VARIANTS[16:]):
        for variant in candidates[np.less_equal(*ranges(candidates, closest)).all(1)][:FULL_TRIALS]:
            (low,), (high,) = ranges(variant[None], slice(None))
            if (low <= high).all():
                return Fit(np.clip(table, low, high), int(variant))
    return None


def _deciding_cases(table: Array, terms: Array, classes: int) -> tuple[Array, Array]:
    """Pairs of an entry and a total: around each boundary, and at both ends of what a row can sum to."""
    every = np.arange(256)
    least = terms + LEAST_TOTAL * (every > 0)
    most = np.maximum(terms + LEAST_TOTAL * (classes - 1), least)
    boundaries = table[:, None] // (2 * np.arange(255) + 1 << SUM_BITS - 9)  # where `e / S` is a half step
    entry, step = np.nonzero((boundaries >= least[:, None] - 2) & (boundaries <= most[:, None] + 2))
    near = np.clip(boundaries[entry, step] + np.arange(-1, 3)[:, None], least[entry], most[entry])
    return np.concatenate([*[entry] * len(near), every, every]), np.concatenate([*near, least, most])
