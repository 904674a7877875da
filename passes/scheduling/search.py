"""Finds a schedule for a goal: routes come from estimates, and the best are then tried for real."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from rabbet.dialects.boxes import round_up
from rabbet.dialects.cascade.plan import Plan
from rabbet.dialects.mem.buffers import ALIGNMENT
from rabbet.dialects.npu.types import Array
from rabbet.errors import RabbetError, TooSlow
from rabbet.passes.scheduling.graph import ROWS, Graph
from rabbet.passes.scheduling.plans import joined_in_place, plans_of
from rabbet.passes.scheduling.policies import Effort
from rabbet.passes.scheduling.prices import PriceList
from rabbet.passes.scheduling.routes import Route, Router
from rabbet.passes.scheduling.segments import Segments, footprints
from rabbet.passes.scheduling.trial import Trial
from rabbet.targets.description import Target

progress = logging.getLogger("rabbet.progress")

NEAR_EQUAL = 1.005
"""Schedules this close in cycles count as equally fast."""
PRECISION = 1.01
"""A search over budgets stops when it has narrowed them to this ratio."""
REPAIRS = 5
PATIENCE = 600
"""Second opinions stop when the trials have played this many tiles. No limit is in seconds."""
TILE_BYTES = 100
"""About what a tile adds to the program."""
SIZE_WORTH = 0.05
"""A program twice as large must be faster by this share."""
PROGRAM_WEIGHT = 0.25
"""Within a limit on cycles, the goal is the least SRAM times the program's size to this power."""
LEAN = 10
"""For that goal, tiles are also tried at this many times their usual price."""
FRONT_STEP, FRONT_POINTS = 1.15, 16
"""The budgets of a front grow by this ratio, or by more if there would be over this many."""
ROOMY_ROWS = 16
"""A fast memory that holds this many of the widest rows has little use for strips of columns."""


class Search:
    def __init__(self, graph: Graph, target: Target) -> None:
        self.prices = prices = PriceList(graph, target)
        layers = [index for index, model in enumerate(prices.models) if model]
        self._weights = weights = sum(prices.slices(layer).total for layer in layers)
        cycles = sum(prices.whole_cycles(layer) for layer in layers)
        self._tile_price = SIZE_WORTH * cycles * TILE_BYTES / (weights + TILE_BYTES * (len(layers) + 20))
        self._segments = Segments(prices, self._tile_price)
        self._footprints = footprints(prices)
        self._ample = _aligned(self._footprints.max(initial=0) * 1.25 + weights * 1.1 + 1024)
        """More SRAM than any schedule has a use for."""
        self._router, self._route = cache(self._make_router), cache(self._find_route)
        self._trials: dict[tuple[object, int], Trial] = {}

    def fastest(self, budget: int | None) -> Trial:
        """The fastest schedule within a budget, or a smaller one that is about as fast."""
        limit = min(budget or self._ample, self._ample) // ALIGNMENT * ALIGNMENT
        router = self._router_for(limit)
        if found := self._fastest_of(router, limit):
            return found
        least = self.smallest()
        if budget and least.sram > budget:
            raise least.placement.too_large(self.prices.target, least.sram, least.names)
        return self._fastest_of(self._widest(), limit) or least

    def smallest(self, max_cycles: float = math.inf) -> Trial:
        router, found = self._widest(), dict[int, Trial]()

        def may_meet(size: int) -> bool:
            route = self._route(router, size, 0)
            return route is not None and route.cycles - route.tiles() * self._tile_price <= max_cycles * 1.05

        def meets(size: int) -> bool:
            trial = self._fit(router, size, size) if may_meet(size) else None
            if trial and (max_cycles == math.inf or trial.cycles <= max_cycles):
                found[size] = trial
            return size in found

        low = high = _least(may_meet, 0, self._ample, PRECISION)
        while not meets(high):
            if high >= self._ample:
                return self._last_resort(max_cycles)
            low, high = high, min(_aligned(high + max(2 * (high - low), high * 0.02, ALIGNMENT)), self._ample)
        least = _least(meets, low, high, PRECISION)
        if max_cycles == math.inf:
            return found[least]

        def bulk(sram: int, tiles: float) -> float:
            return float((sram + ALIGNMENT) * (self._weights + TILE_BYTES * (tiles + 20)) ** PROGRAM_WEIGHT)

        # Cycles to spare are better spent on fewer tiles than not at all.
        candidates, sizes = [found[least]], _ladder(least, min(1.25 * least, self._ample), 1.04)
        routes = ((self._route(router, size, LEAN * self._tile_price), size) for size in sizes)
        lean = sorted((bulk(size, route.tiles()), size) for route, size in routes if route)
        for promise, size in lean[:2]:
            if promise < bulk(candidates[-1].sram, candidates[-1].steps):
                trial = self._fit(router, size, size, LEAN * self._tile_price)
                candidates += [trial] if trial and trial.cycles <= max_cycles else []
        return min(candidates, key=lambda trial: bulk(trial.sram, trial.steps))

    def front(self, budget: int | None) -> Iterator[Trial]:
        """Schedules from the smallest to the fastest within a budget."""
        router, best = self._widest(), self.smallest()
        last = self.fastest(budget)
        yield best
        step = max(FRONT_STEP, min(last.sram / max(best.sram, 1), 256) ** (1 / (FRONT_POINTS - 1)))
        for size in _ladder(best.sram, last.sram, step)[1:-1]:
            if self._cycles(router, size) * PRECISION < self._score(best):
                trial = self._fit(router, size, size)
                if trial and self._score(trial) * PRECISION < self._score(best):
                    yield (best := trial)
        yield last

    def _router_for(self, limit: int) -> Router:
        """With no more effort than a budget calls for."""
        target = self.prices.target

        def is_slowed(router: Router, ratio: float) -> bool:
            return self._cycles(router, limit) > self._cycles(router, self._ample) * ratio

        if not target.stages and not is_slowed(router := self._router(Effort.LAYERS, 0), NEAR_EQUAL):
            return router
        if target.copies_boxes:
            maps = (
                self.prices.graph.result(layer) for layer, model in enumerate(self.prices.models) if model
            )
            widest_row = max((tensor.size() // tensor.shape[ROWS] for tensor in maps), default=0)
            return self._router(
                Effort.STRIPS if widest_row * ROOMY_ROWS > limit else Effort.CASCADES, limit // 2
            )
        router = self._router(Effort.CASCADES, limit // 2)
        return self._router(Effort.STRIPS, limit // 2) if is_slowed(router, 1.5) else router

    def _fastest_of(self, router: Router, limit: int) -> Trial | None:
        if (hope := self._cycles(router, limit)) == math.inf:
            return None
        enough = _least(lambda size: self._cycles(router, size) <= hope * NEAR_EQUAL, 0, limit, 1.1)
        # Estimates take free bytes to be contiguous. So first give the route that suffices more and more
        # room, and then give all the room to routes that ask for less.
        goals = sorted(
            {_aligned(enough * (limit / max(enough, 1)) ** share) for share in (0.1, 0.4)} - {limit}
        )
        attempts = [(goal, goal) for goal in goals if goal * 1.05 < limit] + [(limit, limit)]
        attempts += [
            (_aligned(limit * share), limit) for share in (0.97, 0.94, 0.9, 0.85, 0.8, 0.7, 0.6, 0.5)
        ]
        found: list[Trial] = []
        for budget, goal in attempts:
            best = min(map(self._score, found), default=math.inf)
            tired = found and budget < goal and sum(trial.steps for trial in self._trials.values()) > PATIENCE
            if tired or best <= self._cycles(router, budget) * PRECISION or best <= hope * PRECISION:
                break
            if trial := self._fit(router, budget, goal):
                found.append(trial)
        best = min(map(self._score, found), default=0)
        near = [trial for trial in found if self._score(trial) <= best * NEAR_EQUAL]
        return min(near, key=lambda trial: (trial.sram, self._score(trial)), default=None)

    def _last_resort(self, max_cycles: float) -> Trial:
        router = self._widest()
        route = self._route(router, self._ample, 0) or router.fastest(np.full(len(self._footprints), 1e15))
        if route is None:
            raise RabbetError(f"no schedule suits {self.prices.target.name}")
        trial = self._try(route, self._ample)
        if trial.cycles > max_cycles:
            raise TooSlow(max_cycles, trial.cycles)
        return trial

    def _widest(self) -> Router:
        """No schedule is smaller than the model's own inputs and outputs, if those count."""
        graph, counted = self.prices.graph, self.prices.target.roles.fast is None
        floor = max(graph.tensors[tensor].size() for tensor in (*graph.inputs, *graph.outputs))
        return self._router(Effort.STRIPS, floor * counted)

    def _make_router(self, effort: Effort, roomy: int) -> Router:
        """Layers are cascaded only near those whose tensors take over `roomy` bytes, or are staged."""
        graph, crowded = self.prices.graph, self._footprints > roomy
        if self.prices.target.stages:
            crowded |= [
                any(graph.root(t).shared for t in (*layer.inputs, layer.output)) for layer in graph.layers
            ]
        endings = []
        for last in range(len(graph.layers)):
            progress.info("weighing cascades: layer %d of %d", last + 1, len(graph.layers))
            wanted = crowded[max(last - 3, 0) : last + 2].any()
            endings.append(self._segments.ending(last, effort if wanted else Effort.LAYERS))
        return Router(self.prices, endings, effort > Effort.LAYERS)

    def _find_route(self, router: Router, budget: int, tile_price: float) -> Route | None:
        return router.fastest(np.full(len(self._footprints), float(budget)), tile_price)

    def _cycles(self, router: Router, budget: int) -> float:
        route = self._route(router, budget, 0)
        return route.cycles if route else math.inf

    def _fit(self, router: Router, budget: int, goal: int, tile_price: float = 0) -> Trial | None:
        """Where the allocation of a route overflows, tries again with less room for the layers there."""
        progress.info("trying schedules for %s bytes", f"{goal:,}")
        budgets: Array = np.full(len(self._footprints), float(budget))
        route, best = self._route(router, budget, tile_price), None
        for _ in range(REPAIRS):
            if route is None or (best and route.cycles >= self._score(best)):
                break
            trial = self._try(route, goal)
            if trial.placement.size <= goal and (not best or self._score(trial) < self._score(best)):
                best = trial
            excess = np.array(trial.excess_by_layer())
            if not (crowded := excess > 0).any():
                break
            most = route.used_by_layer()[crowded].max()
            budgets[crowded] = np.minimum(budgets[crowded], most) - excess[crowded] / 2
            route = router.fastest(budgets, tile_price)
        return best

    def _try(self, route: Route, goal: int) -> Trial:
        plans = plans_of(route, self._segments)
        trial, joined = self._trial(tuple(plans), goal), joined_in_place(plans, self.prices)
        if joined != plans and (other := self._trial(tuple(joined), goal)).placement.size <= goal:
            return min(trial, other, key=lambda found: (found.placement.size > goal, self._score(found)))
        return trial

    def _trial(self, plans: tuple[Plan, ...], goal: int) -> Trial:
        if (plans, goal) not in self._trials:
            self._trials[plans, goal] = Trial(self.prices, plans, goal)
        return self._trials[plans, goal]

    def _score(self, trial: Trial) -> float:
        return trial.cycles + trial.penalty + trial.steps * self._tile_price + trial.surcharge


def _aligned(size: float) -> int:
    return round_up(int(size), ALIGNMENT)


def _ladder(low: int, high: float, ratio: float) -> list[int]:
    start = max(low, high / 256, ALIGNMENT)
    count = math.ceil(math.log(max(high / start, 1)) / math.log(ratio)) + 1
    return sorted({low, *map(_aligned, np.geomspace(start, max(high, start), count)[1:])})


def _least(holds: Callable[[int], bool], low: int, high: int, precision: float) -> int:
    """About the least size above `low` for which something holds, given that it holds for `high`."""
    while high > max(low * precision, low + ALIGNMENT):
        middle = _aligned(math.sqrt(max(low, high / 16) * high))
        if middle >= high:
            break
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
