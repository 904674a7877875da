"""Rounding against exact fractions, and given factors against plain integer arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest
from xdsl.dialects.builtin import i32

from rabbet.dialects.npu.arithmetic import Rounding, Scaling
from rabbet.dialects.npu.base import ConstOp, Output
from rabbet.dialects.npu.elementwise import AddOp, ConvertOp, MulOp, SubOp
from rabbet.dialects.npu.reductions import SumOp
from rabbet.dialects.npu.types import quantized
from rabbet.dialects.npu.weighted import ConvOp, DepthwiseOp, Window

HALF = Fraction(1, 2)


def exactly(product, shift, rounding):
    if rounding == Rounding.TRUNCATE:
        return math.trunc(Fraction(product, 2**shift))
    if rounding == Rounding.NATURAL or shift <= 31:
        return math.floor(Fraction(product, 2**shift) + HALF)
    high = math.floor(Fraction(product, 2**31) + HALF)
    return (1 if high > 0 else -1) * math.floor(Fraction(abs(high), 2 ** (shift - 31)) + HALF)


@pytest.mark.parametrize("rounding", Rounding)
@pytest.mark.parametrize("bits", [4, 31, 40])
def test_rescaling_is_exact_however_wide_the_product(rounding, bits):
    rng = np.random.default_rng(bits)
    for shift in range(64):
        values = rng.integers(-(2**bits), 2**bits, 20)
        for multiplier in (1, 2**30, 3 << 29, int(rng.integers(2**32))):
            expected = [exactly(value * multiplier, shift, rounding) for value in values.tolist()]
            saturated = [min(max(value, -(2**63)), 2**63 - 1) for value in expected]
            assert Scaling((multiplier,), (shift,), rounding).apply(values).tolist() == saturated


def test_factors_at_the_edges():
    scaling = Scaling.of([0.5, 1 - 2**-33, 2**-32, 2**-33, 0, 2.0**40])
    assert scaling.multipliers == (2**30, 2**30, 2**30, 0, 0, 2**30)
    assert scaling.shifts == (31, 30, 62, 31, 31, 0)


def test_a_given_factor_applies_to_the_operands_less_their_zero_points():
    a = ConstOp(np.array([[[[15, -20]]]]), quantized(np.int8, 0.3, 5)).result  # 10, -25
    b = ConstOp(np.array([[[[100_000, 7]]]]), i32).result
    ones, bias = ConstOp(np.ones((1, 1, 1, 2), np.int8)).result, ConstOp(np.array([1, 2], np.int64)).result
    square = ConstOp(np.array([[[[1, 1]]], [[[2, 0]]]], np.int16)).result
    stage = Output(max=200_000, rounding=Rounding.TRUNCATE, multipliers=(3,), shifts=(1,))
    expected = [
        (AddOp(a, b, i32, stage), [150_015, -27]),
        (SubOp(a, b, i32, stage), [-149_985, -48]),
        (MulOp(a, b, i32, stage), [200_000, -262]),
        (SumOp(a, [3], i32, stage), [-22]),
        (ConvertOp(a, quantized(np.int8, 9.0, 100), Output(multipliers=(3, 1), shifts=(0, 1))), [127, 88]),
        (DepthwiseOp(a, ones, bias, Window(), i32, stage), [16, -34]),
        (ConvOp(a, square, bias, Window(), i32, stage), [-21, 33]),
    ]
    for op, values in expected:
        op.verify()
        assert op.evaluate(*(operand.owner.evaluate() for operand in op.operands)).ravel().tolist() == values


def test_wide_sums_of_products_stay_exact():
    x, weights = np.full((1, 1, 1, 2), 2**31 - 1, np.int32), np.array([[[[2**30 + 1, -(2**30)]]]], np.int32)
    operands = x, weights, np.zeros(1, np.int32)
    op = ConvOp(*(ConstOp(array).result for array in operands), Window(), i32)
    assert op.evaluate(*operands).item() == 2**31 - 1
