"""The fastest chain of segments within a budget, by dynamic programming over the cuts between layers."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise, starmap
from typing import Any, NamedTuple

import numpy as np

from rabbet.dialects.boxes import round_up
from rabbet.dialects.cascade.plan import Memory
from rabbet.dialects.mem.buffers import ALIGNMENT
from rabbet.dialects.npu.types import Array
from rabbet.passes.scheduling.prices import Keeping, PriceList
from rabbet.passes.scheduling.segments import Options, Segment, overlapped
from rabbet.passes.scheduling.windows import Window

Sizes = Any
"""A number, or an array of them."""
CREDIT_WORTH = (0.01, 0.9)
"""Each cut keeps its best route by each of these values of a cycle of prefetching, in cycles."""


class Bias(NamedTuple):
    """Leanings that give another route than the fastest by estimate."""

    tiles: float = 0
    """Cycles added to the price of a tile."""
    lumps: float = 0
    """The free bytes that each byte of a large copy is taken to leave unusable for prefetching."""


UNBIASED = Bias()


class Choice(NamedTuple):
    segment: Segment
    option: int
    keeping: Keeping
    in_place: bool
    staged: list[int]
    """The inputs that are loaded."""
    used: float
    """Bytes of the budget, by estimate."""


@dataclass(frozen=True)
class Route:
    """A way to run the layers up to some cut."""

    cycles: float
    credit: float
    """Bytes of later weights that could have been prefetched by now."""
    live: dict[int, Keeping]
    spilled: float
    """The most that has lain in the arena at once, if that is not the budgeted memory."""
    previous: Route | None = None
    choice: Choice | None = None

    def choices(self) -> list[Choice]:
        found, route = [], self
        while route.previous and route.choice:
            found.append(route.choice)
            route = route.previous
        return found[::-1]

    def tiles(self) -> float:
        return float(sum(choice.segment.options.tiles[choice.option] for choice in self.choices()))

    def used_by_layer(self) -> Array:
        choices = self.choices()
        return np.repeat([c.used for c in choices], [c.segment.last + 1 - c.segment.first for c in choices])


class _Ending(NamedTuple):
    """The options of all the segments that end in one layer, as columns."""

    segments: list[Segment]
    starts: list[int]
    """The first row of each segment, and last the number of rows."""
    options: Options
    store: Window

    @classmethod
    def of(cls, segments: list[Segment], output: int) -> _Ending:
        counts = [len(segment.options.cycles) for segment in segments]
        columns = zip(*(segment.options for segment in segments), strict=True)
        stores = [
            s.windows.get(output, np.zeros((len(Window._fields), len(s.options.cycles)))) for s in segments
        ]
        options = Options(*(np.concatenate(column)[:, None] for column in columns))
        return cls(
            segments, list(accumulate(counts, initial=0)), options, Window(*np.hstack(stores)[:, :, None])
        )


class _Start(NamedTuple):
    """How things stand when a segment starts: numbers, or a table of them by option and by route."""

    cycles: Sizes
    credit: Sizes
    room: Sizes
    """Of the budget, what the tensors other than the main input leave."""
    main: Sizes
    in_place: Sizes
    """Which way to keep the result lets it overwrite the main input, or -1."""
    spilled: Sizes
    spilled_others: Sizes
    spilled_main: Sizes
    contention: Sizes
    """Cycles lost if the last layer writes to the slow memory that it reads."""


class Router:
    def __init__(self, prices: PriceList, endings: list[list[Segment]], thorough: bool) -> None:
        """`endings[j]` are the segments that end in layer `j`.

        Only a `thorough` router tries other storages than the fastest for the model's inner tensors.
        """
        self.prices, self.graph, self.target, self.thorough = prices, prices.graph, prices.target, thorough
        self.rate = self.target.device(Memory.CONSTANTS).bytes_per_cycle
        ends = zip(endings, self.graph.layers, strict=True)
        self._endings = [_Ending.of(segments, layer.output) for segments, layer in ends]
        self._bytes = cache(self._bytes_kept)

    def fastest(self, budgets: Array, bias: Bias = UNBIASED) -> Route | None:
        """`budgets` has the bytes that may be in use during each layer."""
        cuts, limits = [list(self._first_routes())], budgets.tolist()
        for ending in self._endings:
            cuts.append(list(self._extend(cuts, ending, limits, bias)))
        return min(cuts[-1], key=lambda route: route.cycles, default=None)

    def _first_routes(self) -> Iterator[Route]:
        """The model's inputs are all staged, or none is."""
        inputs = self.graph.inputs
        for ways in zip(*map(self.prices.keepings, inputs), strict=True) if inputs else [()]:
            live = dict(zip(inputs, ways, strict=True))
            _, spilled = self._total(live)
            surcharge = sum(starmap(self._surcharge, live.items()))
            yield Route(surcharge + spilled * self.target.arena_worth, 0, live, spilled)

    def _extend(
        self, cuts: list[list[Route]], ending: _Ending, budgets: list[float], bias: Bias
    ) -> Iterator[Route]:
        """The best routes up to the end of a layer, for each way to keep its result."""
        last, options = ending.segments[0].last, ending.options
        if not any(cuts[segment.first] for segment in ending.segments):
            return
        root = self.graph.result(last).root
        keepings = self.prices.keepings(root)[
            : None if self.thorough or self.graph.tensors[root].shared else 1
        ]
        limits = [min(budgets[segment.first : last + 1]) for segment in ending.segments]
        start = self._starts(cuts, ending, limits, keepings)

        for kind, keeping in enumerate(keepings):
            size, spilled = (0, 0) if self.graph.writes_state(last) else self._bytes(root, keeping)
            in_place = (start.in_place == kind) & (options.tiles == 1) & (not keeping.staged)
            free = start.room - options.rings - overlapped(start.main, size, options.lag * ~in_place)
            arena = np.maximum(
                start.spilled, start.spilled_others + overlapped(start.spilled_main, spilled, options.lag)
            )
            cycles = (
                start.cycles + options.cycles + options.tiles * bias.tiles + self._surcharge(root, keeping)
            )
            cycles += (arena - start.spilled) * self.target.arena_worth
            if keeping.staged:
                free, cycles = free - ending.store.room, cycles + ending.store.cycles
            elif spilled:
                cycles += start.contention

            usable = free - bias.lumps * options.lump
            prefetched = np.minimum(np.maximum(usable, 0), start.credit)
            late = np.maximum(options.early - prefetched, 0)
            cycles = np.where(free < options.staging, np.inf, cycles + late / self.rate)
            credit = np.minimum(
                prefetched + options.spare + late - options.copied, usable - options.lasting
            ).clip(0)

            for flat in sorted(
                {int(np.argmin(cycles - credit * worth / self.rate)) for worth in CREDIT_WORTH}
            ):
                row, slot = best = divmod(flat, cycles.shape[1])
                if cycles[best] < np.inf:
                    index = bisect_right(ending.starts, row) - 1
                    segment, option = ending.segments[index], row - ending.starts[index]
                    before, used = (
                        cuts[segment.first][slot],
                        limits[index] - free[best] + options.staging[row, 0],
                    )
                    choice = Choice(
                        segment, option, keeping, bool(in_place[best]), self._staged(segment, before), used
                    )
                    yield Route(
                        cycles[best],
                        credit[best],
                        self._live_after(before, choice),
                        arena[best],
                        before,
                        choice,
                    )

    def _starts(
        self, cuts: list[list[Route]], ending: _Ending, limits: list[float], keepings: list[Keeping]
    ) -> _Start:
        width = max(len(cuts[segment.first]) for segment in ending.segments)
        table = np.zeros((len(_Start._fields), ending.starts[-1], width))
        start = _Start(*table)
        start.cycles[:] = np.inf
        for segment, limit, (first, stop) in zip(
            ending.segments, limits, pairwise(ending.starts), strict=True
        ):
            for slot, route in enumerate(cuts[segment.first]):
                table[:, first:stop, slot] = np.array(self._start(segment, route, limit, keepings))[:, None]
                for tensor in self._staged(segment, route):
                    start.room[first:stop, slot] -= segment.windows[tensor].room
                    start.cycles[first:stop, slot] += segment.windows[tensor].cycles
                for tensor in self._distant(segment, route):
                    start.cycles[first:stop, slot] += segment.windows[tensor].rereading
        return start

    def _start(self, segment: Segment, route: Route, limit: float, keepings: list[Keeping]) -> _Start:
        escaping = self._escaping(segment)
        others, main, in_place = route.live | escaping, (0, 0), -1
        if segment.main is not None:
            main = self._bytes(segment.main, way := others.pop(segment.main))
            if segment.overwrites is not None and way in keepings and not self._staged(segment, route):
                in_place = keepings.index(way)
        cycles, (size, spilled) = (
            route.cycles + sum(starmap(self._surcharge, escaping.items())),
            self._total(others),
        )
        contention = self._contention(segment.last, route, keepings[-1]) if route.spilled else 0
        return _Start(
            cycles, route.credit, limit - size, main[0], in_place, route.spilled, spilled, main[1], contention
        )

    def _contention(self, layer: int, route: Route, keeping: Keeping) -> float:
        roots = (self.graph.tensors[tensor].root for tensor in self.graph.layers[layer].inputs)
        ways = {root: route.live.get(root) for root in roots}
        ways[self.graph.result(layer).root] = keeping
        spilled = tuple((root, way.storage) for root, way in ways.items() if way and self._is_distant(way))
        return self.prices.contention(layer, spilled) if len(spilled) > 1 else 0

    def _bytes_kept(self, root: int, keeping: Keeping) -> tuple[int, int]:
        """In the budgeted memory, and spilled to the arena."""
        size = round_up(self.graph.tensors[root].size(keeping.storage.layout), ALIGNMENT)
        return (size, 0) if keeping.storage.memory == self.target.budgeted else (0, size)

    def _total(self, live: dict[int, Keeping]) -> tuple[int, int]:
        sizes = list(starmap(self._bytes, live.items()))
        return sum(size for size, _ in sizes), sum(spilled for _, spilled in sizes)

    def _surcharge(self, root: int, keeping: Keeping) -> float:
        return 0 if keeping.staged else self.prices.surcharge(root, keeping.storage)

    def _staged(self, segment: Segment, route: Route) -> list[int]:
        """The inputs of a segment that have to be loaded."""
        return [tensor for tensor, way in self._inputs(segment, route) if way.staged]

    def _distant(self, segment: Segment, route: Route) -> list[int]:
        """Those that it reads where they lie, in a slow memory."""
        return [tensor for tensor, way in self._inputs(segment, route) if self._is_distant(way)]

    def _is_distant(self, way: Keeping) -> bool:
        return not way.staged and way.storage.memory != self.target.budgeted

    def _inputs(self, segment: Segment, route: Route) -> Iterator[tuple[int, Keeping]]:
        for tensor in list(segment.windows)[:-1]:
            root = self.graph.tensors[tensor].root
            yield tensor, route.live.get(root) or self.prices.keepings(root)[0]

    def _escaping(self, segment: Segment) -> dict[int, Keeping]:
        return {tensor: self.prices.direct(tensor) for tensor in segment.escaping}

    def _live_after(self, before: Route, choice: Choice) -> dict[int, Keeping]:
        last, tensors = choice.segment.last, self.graph.tensors
        live = before.live | self._escaping(choice.segment) | {self.graph.result(last).root: choice.keeping}
        return {root: keeping for root, keeping in live.items() if tensors[root].last_use > last}
