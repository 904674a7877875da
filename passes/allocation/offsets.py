"""Finds offsets for buffers: stacks them greedily, then searches where the stack is too high."""

from __future__ import annotations

import heapq
from collections.abc import Sequence

from rabbet.dialects.mem.liveness import Separations
from rabbet.passes.allocation.problem import UNPLACED, Budget, Problem
from rabbet.passes.allocation.reordering import Reordering

STEPS_PER_BUFFER = 500
FEW_BUFFERS = 60
"""Smaller problems may take as many steps as one of this size."""
STEPS_PER_REORDERING = 8_000


def assign_offsets(sizes: Sequence[int], separations: Separations, goal: int, effort: int = 1) -> list[int]:
    """Offsets that keep the separations, and end within `goal` if the search finds a way.

    Otherwise they exceed it as little, and in as few places, as the search can manage. The work that it
    may do is proportional to `effort` and to the number of buffers.
    """
    problem, buffers = Problem(sizes, separations), range(len(sizes))
    offsets = [UNPLACED] * len(sizes)
    problem.drop(sorted(buffers, key=lambda buffer: -sizes[buffer]), offsets)
    budget = Budget(effort * STEPS_PER_BUFFER * max(len(sizes), FEW_BUFFERS))
    _lower_peaks(problem, offsets, goal, budget, effort * STEPS_PER_REORDERING)
    problem.settle(buffers, offsets)
    return offsets


def _lower_peaks(problem: Problem, offsets: list[int], goal: int, budget: Budget, steps: int) -> None:
    """Brings the highest buffer down to the goal or, failing that, at least a little. And so on."""
    sizes = problem.sizes
    peaks = sorted((-end, buffer) for buffer, end in enumerate(problem.ends(offsets)) if end > goal)
    stubborn: set[int] = set()

    def lower(buffer: int, ceiling: int) -> bool:
        moved = Reordering(problem, offsets, ceiling, buffer).search(budget.part(steps))
        ends = {other: offsets[other] + sizes[other] for other in moved}
        for other, offset in moved.items():
            offsets[other] = offset
        problem.settle(moved, offsets)
        for other, before in ends.items():
            if before != (end := offsets[other] + sizes[other]) > goal:
                heapq.heappush(peaks, (-end, other))
        return bool(moved)

    while peaks and budget:
        height, buffer = heapq.heappop(peaks)
        if not offsets[buffer] or offsets[buffer] + sizes[buffer] != -height:
            continue
        if buffer in stubborn or not lower(buffer, max(goal, sizes[buffer])):
            stubborn.add(buffer)
            lower(buffer, -height - problem.unit)
