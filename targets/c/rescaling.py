"""The cheapest way to apply a factor exactly, given how large the values can be."""

from __future__ import annotations

from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from rabbet.dialects.npu.arithmetic import Rounding, Scaling
from rabbet.dialects.npu.types import Array

ROOM_32 = 2**31 - 2**17
"""A 32-bit value of this size can still take a zero point."""


class Form(Enum):
    HIGH = auto()
    """A shift left by `lift`, the high half of a product, and a rounding shift: what vector units have."""
    PRODUCT_32 = auto()
    """`round_shift(value * multiplier + offset - drop * (that < 0), shift)`."""
    PRODUCT_64 = auto()
    PRODUCT_WIDE = auto()


class Rescaling(NamedTuple):
    form: Form
    columns: dict[str, Array]
    """The form's constants: each has one value, or one for each channel."""
    bound: int
    """On the size of the result."""

    @classmethod
    def of(cls, scaling: Scaling, bound: int | Array, added: tuple[int, ...] = ()) -> Rescaling:
        """For values up to `bound` in size, or one for each channel. Python's integers cannot overflow."""
        shifts = np.array(scaling.shifts, object)
        multipliers = np.array(scaling.multipliers, object) << np.maximum(-shifts, 0)
        shifts = np.maximum(shifts, 0)
        offsets = np.array(added or [0] * len(shifts), object)
        twice = (shifts > 31) & (scaling.rounding == Rounding.DOUBLE)
        result = int(((bound * abs(multipliers) + abs(offsets)) >> shifts).max()) + 1

        lifts = np.maximum(31 - shifts, 0)
        is_high = (
            scaling.rounding != Rounding.TRUNCATE and (twice | (shifts <= 31)).all() and not offsets.any()
        )
        is_high = is_high and abs(multipliers).max() < 2**31 and (bound << lifts).max() < 2**31
        is_high = (
            is_high
            and ((bound * abs(multipliers) << lifts >> 31) + (1 << shifts + lifts >> 32)).max() < ROOM_32
        )
        if not twice.any() and not offsets.any():
            spare = np.minimum([(m & -m).bit_length() - 1 if m else 0 for m in multipliers], shifts)
            short, by = multipliers >> spare, shifts - spare
        else:
            short, by = multipliers, shifts
        half = (1 << by) >> 1
        if scaling.rounding == Rounding.TRUNCATE:
            nudges, drops = -half, 1 - (1 << by)
        else:
            nudges, drops = twice.astype(object) * 2**30, twice.astype(object) * 2**31
        widest = max(
            np.max(bound), (bound * abs(short) + abs(offsets) + abs(nudges) + abs(drops) + half).max()
        )
        if widest >= ROOM_32 and is_high and shifts.max() < 63:
            columns = {"lift": lifts, "multiplier": multipliers, "shift": shifts + lifts - 31}
            return cls(Form.HIGH, _compact(columns), result)
        form = (
            Form.PRODUCT_32 if widest < ROOM_32 else Form.PRODUCT_64 if widest < 2**63 else Form.PRODUCT_WIDE
        )
        columns = {"multiplier": short, "offset": offsets, "nudge": nudges, "drop": drops, "shift": by}
        return cls(form, _compact(columns), min(result, 2**62))


def _compact(columns: dict[str, Array]) -> dict[str, Array]:
    return {
        name: narrowest(values[:1] if len(set(values)) == 1 else values) for name, values in columns.items()
    }


def narrowest(values: Array) -> Array:
    """Integers in the smallest signed type that holds them."""
    low, high = int(values.min()), int(values.max())
    fitting = (
        type for type in ("i1", "i2", "i4") if np.iinfo(type).min <= low and high <= np.iinfo(type).max
    )
    return values.astype(next(fitting, "i8"))
