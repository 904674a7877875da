"""Elementwise results before the output stage, from operands that have lost their zero points."""

from __future__ import annotations

import numpy as np

from rabbet.dialects.ethosu.operations import Function, Kind, Round, Scale
from rabbet.dialects.npu.arithmetic import Rounding, Scaling, shift_right
from rabbet.dialects.npu.types import Array
from rabbet.errors import RabbetError

_UNIT = Scale(1)


def rescale(values: Array, scale: Scale, rounding: Round) -> Array:
    if scale == _UNIT:
        return values
    return Scaling((scale.multiplier,), (scale.shift,), Rounding(rounding)).apply(values)


def unary(f: Function, a: Array) -> Array:
    match f.kind:
        case Kind.ABS:
            return _to_output(f, np.abs(a))
        case Kind.LRELU:
            return np.where(a < 0, _to_output(f, a), a)
    _, bit_lengths = np.frexp(a & 0xFFFFFFFF)
    return np.asarray(32 - bit_lengths, np.int64)


def binary(f: Function, ifm: Array, ifm2: Array) -> Array:
    a, b = (ifm2, ifm) if f.swap else (ifm, ifm2)
    match f.kind:
        case Kind.MIN:
            return np.asarray(np.minimum(a, b))
        case Kind.MAX:
            return np.asarray(np.maximum(a, b))
        case Kind.MUL:
            return _to_output(f, a * b)
        case Kind.SHL:
            return np.asarray(a << _amounts(b, 31))
        case Kind.SHR:
            return shift_right(a, _amounts(b, 63), Rounding(f.rounding))
    a, b = _on_one_scale(f, a, b)
    return _to_output(f, a + b if f.kind == Kind.ADD else a - b)


def _on_one_scale(f: Function, a: Array, b: Array) -> tuple[Array, Array]:
    if f.ifm.bits == 32:
        return a, b
    scale = f.opa_scale or _UNIT
    if f.scaled_operand == 0:
        return a * (scale.multiplier & 0xFFFF), b * (f.opb_scale or _UNIT).multiplier
    headroom = 20 if f.ifm.bits == 8 else 15
    finer, coarser = (a, b) if f.scaled_operand == 1 else (b, a)
    finer = rescale(finer << headroom, Scale(scale.multiplier, scale.shift + headroom), f.operand_rounding)
    coarser = coarser << headroom - 1
    return (finer, coarser) if f.scaled_operand == 1 else (coarser, finer)


def _to_output(f: Function, values: Array) -> Array:
    scale = f.ofm_scale or _UNIT
    return rescale(values, Scale(1, scale.shift) if f.ifm.bits == 32 else scale, f.rounding)


def _amounts(amounts: Array, most: int) -> Array:
    if (wrong := amounts[(amounts < 0) | (amounts > most)]).size:
        raise RabbetError(f"it shifts by {wrong[0]} bits, but only 0 to {most} have a known result")
    return amounts
