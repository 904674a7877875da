"""Searches for the order in which buffers, each dropped as low as it can go, stack lowest."""

from __future__ import annotations

import random
from collections.abc import Sequence

from rabbet.dialects.mem.liveness import Separations

ATTEMPTS = 400


def assign_offsets(sizes: Sequence[int], separations: Separations, goal: int) -> list[int]:
    """Offsets that keep the separations, and end within `goal` if the search finds a way."""

    def excess(offsets: Sequence[int]) -> int:
        return sum(max(offset + size - goal, 0) ** 2 for offset, size in zip(offsets, sizes, strict=True))

    by_size = sorted(range(len(sizes)), key=lambda buffer: -sizes[buffer])
    starts = [_overlaps_first(by_size, sizes, separations), by_size]
    offsets = min((_stack(order, separations) for order in starts), key=excess)
    chance, least = random.Random(0), excess(offsets)
    for _ in range(ATTEMPTS):
        if not least:
            break
        order = sorted(range(len(sizes)), key=offsets.__getitem__)
        tower = [chance.choice([b for b in order if offsets[b] + sizes[b] > goal])]
        while below := [
            a
            for a, _ in separations[tower[-1]].items()
            if a not in tower and offsets[a] + separations[a][tower[-1]] == offsets[tower[-1]]
        ]:
            tower.append(chance.choice(below))
        if len(tower) == 1:
            break
        for _ in range(chance.choice((1, 1, 2, 3))):
            moved = chance.choice(tower)
            order.remove(moved)
            order.insert(order.index(chance.choice(list(separations[moved]))) + chance.randrange(2), moved)
        tried = _stack(order, separations)
        if (cost := excess(tried)) <= least:
            offsets, least = tried, cost
    return offsets


def _overlaps_first(by_size: Sequence[int], sizes: Sequence[int], separations: Separations) -> list[int]:
    """Puts each buffer after those that can overlap it from below."""
    lower = [[a for a in separations[b] if separations[a][b] < sizes[a]] for b in range(len(sizes))]
    upper = [[b for b in separations[a] if separations[a][b] < sizes[a]] for a in range(len(sizes))]
    return sorted(
        by_size,
        key=lambda buffer: (
            (not upper[buffer])
            + bool(lower[buffer] or not upper[buffer])
            + (not lower[buffer] and not upper[buffer])
        ),
    )


def _stack(order: Sequence[int], separations: Separations) -> list[int]:
    offsets = [-1] * len(separations)
    for b in order:
        barred = sorted(
            (offsets[a] - above, offsets[a] + separations[a][b])
            for a, above in separations[b].items()
            if offsets[a] >= 0
        )
        offset = 0
        for start, stop in barred:
            if start >= offset:
                break
            offset = max(offset, stop)
        offsets[b] = offset
    return offsets
