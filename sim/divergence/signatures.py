"""Recognises a model's elements wherever a program puts them, by the values they take over several inputs.

That needs no knowledge of tiles, rings, layouts or transposes, so it suits any compiler's output.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import reduce

import numpy as np

from rabbet.dialects.npu.base import NpuOp
from rabbet.dialects.npu.types import Array

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_LEAST_VARIETY = 5
"""An element with fewer different values, such as one that a ReLU mostly clips, matches others by chance."""
_LEAST_SHARE = 0.1


def signatures(values: Array) -> Array:
    """A hash of each element's bits along the first axis."""
    rows = np.ascontiguousarray(values).reshape(len(values), -1).view(f"u{values.itemsize}")
    return reduce(lambda mixed, row: (mixed + row) * _MIXER, rows, np.full(rows.shape[1], _MIXER))


def distinctive(values: Array) -> Array:
    """The elements that vary enough to be recognised, along the second axis."""
    rows = values.reshape(len(values), -1)
    ordered = np.sort(rows, axis=0)
    return np.asarray(rows[:, 1 + (ordered[1:] != ordered[:-1]).sum(axis=0) >= _LEAST_VARIETY])


class Elements:
    """All the elements of some arrays."""

    def __init__(self, arrays: Iterable[Array]) -> None:
        self._sorted = np.sort(np.concatenate([np.zeros(0, np.uint64), *map(signatures, arrays)]))

    def share_of(self, values: Array) -> float:
        """How much of an array is among them."""
        wanted = np.sort(signatures(values))
        if not (len(wanted) and len(self._sorted)):
            return 0
        return float(np.mean(self._sorted.take(np.searchsorted(self._sorted, wanted), mode="clip") == wanted))


def likeliest(values: Array, tensors: Mapping[NpuOp, Elements]) -> NpuOp | None:
    """The tensor that holds the most of an array's elements, if any holds a telling part."""
    telling = distinctive(values)
    sample = telling[:, :: telling.shape[1] // 256 + 1]
    shares = {
        op: share for op, elements in tensors.items() if (share := elements.share_of(sample)) >= _LEAST_SHARE
    }
    return max(shares, key=shares.__getitem__, default=None)
