"""Types for whole numbers: codes that stand for themselves."""

from __future__ import annotations

import numpy as np

from rabbet.dialects.npu.arithmetic import UNIT, Rounding, code_range
from rabbet.dialects.npu.base import Output
from rabbet.dialects.npu.types import Array, QuantizedType, quantized

SIGNED = ("int8", "int16", "int32", "int64")
STORAGES = ("int8", "uint8", *SIGNED[1:])
LARGEST = 2**63 - 1
BY_ONE = UNIT._replace(rounding=Rounding.NATURAL)
UNSCALED = Output.scaled_by(BY_ONE)
"""The output stage that leaves a sum as it is."""


def are_whole(numbers: Array) -> bool:
    return bool(np.isfinite(numbers).all() and (numbers == np.trunc(numbers)).all())


def whole_type(low: int, high: int, storages: tuple[str, ...] = STORAGES) -> QuantizedType:
    """The first of some storages that holds a range."""
    ranges = {storage: code_range(np.dtype(storage)) for storage in storages}
    return quantized(next(name for name, (least, most) in ranges.items() if least <= low and high <= most), 1)
