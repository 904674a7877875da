"""The ways to run a segment of layers, as arrays, so that all of them are costed at once."""

from __future__ import annotations

from enum import IntEnum
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from rabbet.dialects.npu.types import Array
from rabbet.passes.scheduling.prices import DEPTHS

UNLIMITED = 1 << 30
KIB = 1024


class Effort(IntEnum):
    """How much of the space is searched. Each level includes those before it."""

    LAYERS = 0
    CASCADES = 1
    STRIPS = 2


class Tilings(NamedTuple):
    """Each field is a column, with a row for each way to cut a segment."""

    rows: Array
    """Of a stripe of the last layer."""
    cap: Array
    """An earlier layer computes what the next one needs, but at most this many rows at once."""
    fused_depth: Array
    """The index in `DEPTHS` of the slices in which a layer is fused with a channel-wise reader."""
    recompute: Array
    """Such a pair is fused only if the first layer's work grows by at most this factor."""
    thrifty: Array
    """Rings are row-major wherever bricks would pad them."""
    strips: Array
    """The segment runs once for each of this many strips of columns."""

    @classmethod
    def of(cls, height: int, width: int, effort: Effort, can_fuse: bool, has_padding: bool) -> Self:
        if effort == Effort.LAYERS:
            return cls(*np.array([[height, UNLIMITED, len(DEPTHS) - 1, 0, 0, 1]]).T[:, :, None])
        even = {-(-height // -(-height // rows)) for rows in (1, 2, 3, 4, 6, 8, 12, 16)}
        heights = sorted(even | {-(-height // count) for count in (1, 2, 3, 4)})
        cuts = [
            (rows, cap)
            for rows in heights
            for cap in (1, 2, 4, UNLIMITED)
            if cap <= 4 * rows or cap == UNLIMITED
        ]
        fusions = [(len(DEPTHS) - 1, 0.0), *[(0, 1.6), (0, UNLIMITED), (2, 1.35)] * can_fuse]
        strips = [1] + [count for count in (2, 4) if effort == Effort.STRIPS and width >= 4 * count]
        table = [
            (*cut, *fusion, thrifty, count)
            for cut, fusion, thrifty, count in product(cuts, fusions, range(1 + has_padding), strips)
            if count == 1 or cut[0] <= 8
        ]
        rows, cap, depth, recompute, thrifty, counts = np.array(table).T[:, :, None]
        return cls(
            rows.astype(int), cap.astype(int), depth.astype(int), recompute, thrifty > 0, counts.astype(int)
        )

    def only(self, index: int) -> Self:
        return type(self)(*(column[index : index + 1] for column in self))


class Fetchings(NamedTuple):
    """Each field is a row, with a column for each way to get a segment's weights."""

    resident: Array
    """A layer with at most this many bytes keeps them for the whole segment."""
    slice: Array
    """The others are copied in slices of about this many bytes, or with 0 read in place."""

    @classmethod
    def of(cls, copies: bool) -> Self:
        table = [(0, 0)]
        if copies:
            table += [(limit, 0) for limit in (768, 2 * KIB, 6 * KIB, 16 * KIB, 48 * KIB, UNLIMITED)]
            table += [(0, size * KIB) for size in (1, 2, 4, 8, 16, 48)]
            table += [(2 * KIB, 2 * KIB), (6 * KIB, 4 * KIB), (16 * KIB, 8 * KIB)]
        return cls(*np.array(table).T[:, None, :])

    def only(self, index: int) -> Self:
        return type(self)(*(row[:, index : index + 1] for row in self))
