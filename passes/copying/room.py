"""The free bytes of one memory over time, which is counted in tiles."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rabbet.dialects.boxes import round_up
from rabbet.dialects.mem.liveness import Lifetime

STAIRS = 8
"""A buffer that fills or drains is approximated by this many rectangles."""


class Rectangle(NamedTuple):
    """Bytes from `low` up to `high`, in use from tile `first` to tile `last`."""

    low: int
    high: int
    first: int
    last: int


def rectangles_of(lifetime: Lifetime, offset: int, tile_times: Sequence[int]) -> Iterator[Rectangle]:
    start, stop = np.searchsorted(tile_times, [lifetime.first, lifetime.last + 1]).tolist()
    times = np.array(tile_times[start:stop], int) - lifetime.first
    low, high = lifetime.low[times], lifetime.high[times]
    changes = len(times) and (low.any() or 0 < high[high > 0].min(initial=lifetime.size) < lifetime.size)
    step = -(-len(times) // STAIRS) if changes else len(times)
    for at in range(0, len(times), step or 1):
        lowest, highest = int(low[at : at + step].min()), int(high[at : at + step].max())
        if lowest < highest:
            yield Rectangle(offset + lowest, offset + highest, start + at, min(start + at + step, stop) - 1)


class Room:
    def __init__(self, capacity: int, taken: Iterable[Rectangle] = ()) -> None:
        self.capacity = capacity
        self._fixed = sorted(taken)
        self._times = np.array([(r.first, r.last) for r in self._fixed], int).reshape(-1, 2).T
        self._copies: list[Rectangle] = []

    def take(self, rectangle: Rectangle) -> None:
        """Copies are taken in order of their first tile."""
        self._copies = [r for r in self._copies if r.last >= rectangle.first - 1] + [rectangle]

    def is_free(self, wanted: Rectangle) -> bool:
        clear = all(
            r.high <= wanted.low or wanted.high <= r.low for r in self._during(wanted.first, wanted.last)
        )
        return clear and wanted.high <= self.capacity

    def find(
        self, size: int, alignment: int, first: int, last: int, avoid: Sequence[Rectangle] = ()
    ) -> int | None:
        """An offset against the neighbour that stays longest, so that what frees up joins together."""
        best, low, below = None, 0, math.inf
        ceiling = Rectangle(self.capacity, self.capacity, first, last)
        for above in [*sorted([*self._during(first, last), *avoid]), ceiling]:
            lowest, highest = round_up(low, alignment), (above.low - size) // alignment * alignment
            if lowest <= highest:
                for offset, stays in (lowest, below), (highest, above.last):
                    merit = (min(stays, last), lowest - highest, offset)
                    best = max(best or merit, merit)
            if above.high > low:
                low, below = above.high, above.last
        return best[-1] if best else None

    def _during(self, first: int, last: int) -> list[Rectangle]:
        fixed = np.flatnonzero((self._times[0] <= last) & (self._times[1] >= first)).tolist()
        return [self._fixed[index] for index in fixed] + [r for r in self._copies if r.last >= first]
