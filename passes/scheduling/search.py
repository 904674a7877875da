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
from rabbet.passes.scheduling.segments import Segments, footprints
from rabbet.passes.scheduling.trial import Trial
from rabbet.targets.description import Target

NEAR_EQUAL = 1.005
"""Schedules this close in cycles count as equally fast."""
PRECISION = 1.01
"""A search over budgets stops when it has narrowed them to this ratio."""
REPAIRS = 6
TILE_BYTES = 100
"""About what a tile adds to the program."""
SIZE_WORTH = 0.05
"""A program twice as large must be faster by this share."""


class Search:
    def __init__(self, graph: Graph, target: Target) -> None:
        self.prices = prices = PriceList(graph, target)
        layers = [index for index, model in enumerate(prices.models) if model]
        weights = sum(prices.slices(layer).total for layer in layers)
        self.footprints = footprints(prices)
        self.ample = round_up(int(self.footprints.max() * 1.25 + 1.1 * weights) + 1024, ALIGNMENT)
        """More SRAM than any schedule has a use for."""
        cycles = sum(prices.stripes(layer, 1, False).figures[0, 0, -1, -1] for layer in layers)
        self.tile_price = SIZE_WORTH * cycles * TILE_BYTES / (weights + TILE_BYTES * (len(layers) + 20))
        self.router = cache(self._router)
        self.route = cache(self._route)

    def fastest(self, budget: int | None) -> Trial:
        limit = min(budget or self.ample, self.ample) // ALIGNMENT * ALIGNMENT
        router = self.router(Effort.LAYERS, 0)
        if (
            self.prices.target.stages
            or self._cycles(router, limit) > self._cycles(router, self.ample) * NEAR_EQUAL
        ):
            router = self.router(Effort.CASCADES, limit // 2)
        if not (best := self._fit(router, limit)):
            return self._within(budget or self.ample)
        near = self._cycles(router, limit) * NEAR_EQUAL
        least = _least(lambda size: self._cycles(router, size) <= near, 0, limit, 1.1)
        while least * 1.1 < limit:
            if (smaller := self._fit(router, least)) and self._score(smaller) <= self._score(
                best
            ) * NEAR_EQUAL:
                return smaller
            least = round_up(int(max(least * 1.3, math.sqrt(least * limit))), ALIGNMENT)
        return best

    def smallest(self, max_cycles: float = math.inf) -> Trial:
        graph = self.prices.graph
        floor = max(
            self.prices.fastest[t].memory == self.prices.target.budgeted and graph.tensors[t].size()
            for t in (*graph.inputs, *graph.outputs)
        )
        router = self.router(Effort.STRIPS, 0 if self.prices.target.stages else floor)
        found: dict[int, Trial] = {}

        def may_meet(size: int) -> bool:
            return self._cycles(router, size) < max_cycles * 1.25

        def meets(size: int) -> bool:
            trial = self._fit(router, size) if may_meet(size) else None
            if trial and (max_cycles == math.inf or trial.cycles <= max_cycles):
                found[size] = trial
            return size in found

        low = high = _least(may_meet, 0, self.ample, PRECISION)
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
        trial = self.smallest()
        if trial.sram > budget:
            raise trial.placement.too_large(budget, trial.sram, trial.names)
        return trial

    def _router(self, effort: Effort, roomy: int) -> Router:
        """Layers are cascaded only near those whose tensors take over `roomy` bytes, or are staged."""
        graph, crowded = self.prices.graph, self.footprints > roomy
        if self.prices.target.stages:
            crowded |= [
                any(graph.root(t).shared for t in (*layer.inputs, layer.output)) for layer in graph.layers
            ]
        near = [crowded[max(last - 3, 0) : last + 2].any() for last in range(len(crowded))]
        efforts = [effort if wanted else Effort.LAYERS for wanted in near]
        return Router(Segments(self.prices, efforts, self.tile_price), effort > Effort.LAYERS)

    def _route(self, router: Router, budget: int) -> Route | None:
        return router.fastest(np.full(len(self.footprints), float(budget)))

    def _cycles(self, router: Router, budget: int) -> float:
        route = self.route(router, budget)
        return route.cycles if route else math.inf

    def _fit(self, router: Router, budget: int) -> Trial | None:
        """Where the allocation of a route overflows, tries again with less room for the layers there."""
        budgets, route = np.full(len(self.footprints), float(budget)), self.route(router, budget)
        best = None
        for _ in range(REPAIRS):
            if route is None or (best and route.cycles >= self._score(best)):
                break
            trial = Trial(self.prices, plans_of(route, router.segments), budget)
            if trial.placement.size <= budget and (not best or self._score(trial) < self._score(best)):
                best = trial
            if trial.placement.wanted <= budget:
                break
            excess = np.array(trial.excess_by_layer())
            crowded = excess > 0
            budgets[crowded] = (
                np.minimum(budgets, route.used_by_layer()[crowded].max())[crowded] - excess[crowded] / 2
            )
            route = router.fastest(budgets)
        return best

    def _score(self, trial: Trial) -> float:
        return trial.cycles + trial.steps * self.tile_price


def _least(holds: Callable[[int], bool], low: int, high: int, precision: float) -> int:
    """About the least size above `low` for which something holds, given that it holds for `high`."""
    while high > max(low * precision, low + ALIGNMENT):
        middle = round_up(int(math.sqrt(max(low, high / 16) * high)), ALIGNMENT)
        if middle >= high:
            break
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
