"""Finds a schedule for a goal: routes come from estimates, and each is then tried for real."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from rabbet.dialects.boxes import round_up
from rabbet.dialects.mem.buffers import ALIGNMENT
from rabbet.errors import RabbetError
from rabbet.passes.scheduling.graph import Graph
from rabbet.passes.scheduling.plans import plans_of
from rabbet.passes.scheduling.policies import Effort
from rabbet.passes.scheduling.prices import PriceList
from rabbet.passes.scheduling.routes import Route, Router
from rabbet.passes.scheduling.segments import Segments
from rabbet.passes.scheduling.trial import Trial
from rabbet.targets.description import Target

NEAR_EQUAL = 1.005
"""Schedules this close in cycles count as equally fast."""
PRECISION = 1.01
"""A search over budgets stops when it has narrowed them to this ratio."""
REPAIRS = 6


class Search:
    def __init__(self, graph: Graph, target: Target) -> None:
        self.prices = PriceList(graph, target)
        weights = sum(model.weight_bytes.sum() for model in self.prices.models if model)
        self.ample = round_up(
            int(max(Segments.footprints(self.prices)) * 1.25 + 1.1 * weights) + 1024, ALIGNMENT
        )
        """More SRAM than any schedule has a use for."""
        self.router = cache(self._router)

    def fastest(self, budget: int | None) -> Trial:
        limit = min(budget or self.ample, self.ample) // ALIGNMENT * ALIGNMENT
        router = self.router(Effort.LAYERS, 0)
        unlimited, route = self._route(router, self.ample), self._route(router, limit)
        assert unlimited is not None
        if route is None or route.cycles > unlimited.cycles * NEAR_EQUAL:
            router = self.router(Effort.CASCADES, limit // 2)
            route = self._route(router, limit)
        best = route and self._fit(router, limit)
        if not best or not route:
            return self._within(budget or self.ample)
        near = route.cycles * NEAR_EQUAL
        least = _least(lambda size: self._cycles(router, size) <= near, 0, limit, 1.05)
        smaller = self._fit(router, least) if least < limit else None
        return smaller if smaller and smaller.cycles <= best.cycles * NEAR_EQUAL else best

    def smallest(self, max_cycles: float = math.inf) -> Trial:
        router = self.router(Effort.STRIPS, 0)
        found: dict[int, Trial] = {}

        def meets(size: int) -> bool:
            trial = (
                self._fit(router, size) if self._cycles(router, size) <= min(max_cycles * 1.2, 1e30) else None
            )
            if trial and (max_cycles == math.inf or trial.cycles <= max_cycles):
                found[size] = trial
            return size in found

        low = _least(
            lambda size: self._cycles(router, size) <= min(max_cycles * 1.2, 1e30), 0, self.ample, PRECISION
        )
        high = low
        while not meets(high):
            if high >= self.ample:
                least = self.fastest(None).cycles
                raise RabbetError(
                    f"no schedule meets {max_cycles:,.0f} cycles; the fastest takes {least:,.0f}"
                )
            low, high = (
                high,
                min(round_up(int(high + max(3 * (high - low), high * 0.02)), ALIGNMENT), self.ample),
            )
        return found[_least(meets, low, high, PRECISION)]

    def _within(self, budget: int) -> Trial:
        router = self.router(Effort.STRIPS, 0)
        trial = self._fit(router, budget // ALIGNMENT * ALIGNMENT) or self.smallest()
        if trial.sram > budget:
            raise trial.placement.too_large(budget, trial.names)
        return trial

    def _router(self, effort: Effort, roomy: int) -> Router:
        return Router(Segments(self.prices, effort, roomy), effort > Effort.LAYERS)

    def _route(self, router: Router, budget: int) -> Route | None:
        return router.fastest(np.full(len(self.prices.models), float(budget)))

    def _cycles(self, router: Router, budget: int) -> float:
        route = self._route(router, budget)
        return route.cycles if route else math.inf

    def _fit(self, router: Router, budget: int) -> Trial | None:
        """Where the allocation of a route overflows, tries again with less room for the layers there."""
        budgets = np.full(len(self.prices.models), float(budget))
        for _ in range(REPAIRS):
            if (route := router.fastest(budgets)) is None:
                return None
            trial = Trial(self.prices, plans_of(route, router.segments), budget)
            if trial.placement.size <= budget:
                return trial
            excess, used = np.array(trial.excess_by_layer()), route.used_by_layer()
            budgets = np.where(excess > 0, np.minimum(budgets - excess / 2, np.array(used) - 1), budgets)
        return None


def _least(holds: Callable[[int], bool], low: int, high: int, precision: float) -> int:
    """About the least size above `low` for which something holds, given that it holds for `high`."""
    while high > max(low * precision, low + ALIGNMENT):
        middle = round_up(int(math.sqrt(max(low, high / 16) * high)), ALIGNMENT)
        if middle >= high:
            break
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
