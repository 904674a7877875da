"""Finds offsets for buffers: stacks them greedily, then searches if the stack is too high."""

from __future__ import annotations

from collections.abc import Sequence

from rabbet.dialects.mem.liveness import Separations
from rabbet.passes.allocation.blocks import Blocks, sections_of
from rabbet.passes.allocation.peaks import lower_peaks
from rabbet.passes.allocation.problem import UNPLACED, Budget, Problem
from rabbet.passes.allocation.skyline import Skyline, steps_per_branch

STEPS_PER_BUFFER = 500
"""For each unit of effort. A step takes roughly a microsecond."""
FEW_BUFFERS = 60
"""Smaller problems may take as many steps as one of this size."""
STEPS_PER_PEAK = 8_000
"""Keeps one hard place from starving the others."""


def assign_offsets(sizes: Sequence[int], separations: Separations, goal: int, effort: int = 1) -> list[int]:
    """Offsets that keep the separations, and end within `goal` if the search finds a way.

    Otherwise they exceed it as little, and in as few places, as the search can manage. The work that it
    may do is proportional to `effort` and to the number of buffers.
    """
    problem, buffers, offsets = Problem(sizes, separations), range(len(sizes)), [UNPLACED] * len(sizes)
    problem.drop(sorted(buffers, key=lambda buffer: -sizes[buffer]), offsets)
    steps = STEPS_PER_BUFFER * max(len(sizes), FEW_BUFFERS)
    budget = Budget(effort * steps)
    if not lower_peaks(problem, offsets, goal, budget.part(steps // 2), STEPS_PER_PEAK):
        offsets = _repack(problem, offsets, goal, budget.part(budget.steps * 7 // 8))
        lower_peaks(problem, offsets, goal, budget, effort * STEPS_PER_PEAK)
    problem.settle(buffers, offsets)
    return offsets


def _repack(problem: Problem, offsets: list[int], goal: int, budget: Budget) -> list[int]:
    """Starts afresh, for crowds too dense to reorder. Aims at the goal, then bisects what is left."""
    sections = sections_of(problem.separations)
    one_pass = len(offsets) * steps_per_branch(len(offsets), len(sections))
    if budget.steps < one_pass:
        return offsets
    blocks = Blocks(problem, sections)
    low = ceiling = max(goal, blocks.bound)
    while ceiling < max(problem.ends(offsets)) and budget.steps >= one_pass:
        if packed := Skyline(blocks, ceiling).search(budget.part(max(budget.steps * 2 // 3, one_pass))):
            offsets = packed
        else:
            low = ceiling + problem.unit
        ceiling = max(low, (low + max(problem.ends(offsets))) // 2)
    return offsets
