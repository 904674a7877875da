"""Valid offsets in one pass, for the searches to start from."""

from __future__ import annotations

import heapq

from rabbet.passes.allocation.problem import UNPLACED, Problem


def largest_first(problem: Problem) -> list[int]:
    """Puts each buffer as low as it can go."""
    offsets = [UNPLACED] * len(problem.sizes)
    for buffer in _by_size(problem):
        offsets[buffer] = problem.lowest_free(buffer, offsets)
    return offsets


def from_both_ends(problem: Problem, goal: int) -> list[int]:
    """Spreads from the largest buffer to its neighbours, putting each at the bottom or else at the top.

    Large neighbours that lead on to others go first, so the tensors of a chain alternate throughout. One
    on the wrong side would be dear to mend, because all those beyond it would have to change sides too.
    """
    rows, offsets, reached = problem.separations, [UNPLACED] * len(problem.sizes), set[int]()
    for seed in _by_size(problem):
        frontier = [] if seed in reached else [(0, seed)]
        reached.add(seed)
        while frontier:
            _, buffer = heapq.heappop(frontier)
            low, top = problem.lowest_free(buffer, offsets), problem.highest_within(buffer, goal)
            at_top = 0 < low < top == problem.lowest_free(buffer, offsets, top)
            offsets[buffer] = top if at_top else low
            found = [other for other in rows[buffer] if other not in reached]
            reached.update(found)
            for other in found:
                onward = sum(beyond not in rows[buffer] for beyond in rows[other])
                heapq.heappush(frontier, (-problem.sizes[other] * onward, other))
    return offsets


def _by_size(problem: Problem) -> list[int]:
    return sorted(range(len(problem.sizes)), key=lambda buffer: -problem.sizes[buffer])
