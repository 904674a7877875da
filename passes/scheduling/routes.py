"""The fastest chain of segments within a budget, by dynamic programming over the cuts between layers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from rabbet.dialects.boxes import round_up
from rabbet.dialects.cascade.plan import Memory
from rabbet.dialects.mem.buffers import ALIGNMENT
from rabbet.dialects.npu.types import Array
from rabbet.passes.scheduling.prices import Keeping, PriceList
from rabbet.passes.scheduling.segments import Options, Segment, overlapped

CREDIT_WORTH = (0.01, 0.9)
"""Each cut keeps its best route by each of these values of a cycle of prefetching, in cycles."""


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


class _Joined(NamedTuple):
    """The options of all the segments that end in one layer, as columns."""

    owners: Array
    starts: list[int]
    options: Options
    store_room: Array
    store_cycles: Array

    @classmethod
    def of(cls, segments: list[Segment], output: int) -> _Joined:
        counts = [len(segment.options.cycles) for segment in segments]
        options = Options(
            *(np.concatenate(column)[:, None] for column in zip(*(s.options for s in segments), strict=True))
        )
        stores = [
            segment.windows.get(output, np.zeros((2, count)))
            for segment, count in zip(segments, counts, strict=True)
        ]
        room, cycles = np.hstack(stores)[:, :, None]
        return cls(
            np.repeat(np.arange(len(segments)), counts),
            np.cumsum([0, *counts]).tolist(),
            options,
            room,
            cycles,
        )


class Router:
    def __init__(self, prices: PriceList, endings: list[list[Segment]], thorough: bool) -> None:
        """`endings[j]` are the segments that end in layer `j`.

        Only a `thorough` router tries other storages than the fastest for the model's inner tensors.
        """
        self.prices, self.graph, self.target = prices, prices.graph, prices.target
        self.endings, self.thorough = endings, thorough
        self.rate = self.target.device(Memory.CONSTANTS).bytes_per_cycle
        ends = zip(endings, self.graph.layers, strict=True)
        self._joined = [_Joined.of(ending, layer.output) for ending, layer in ends]
        self._size = cache(self._bytes)

    def fastest(self, budgets: Array, tile_price: float = 0) -> Route | None:
        """`budgets` has the bytes that may be in use while each layer runs. Each tile costs `tile_price` more."""
        cuts = [list(self._starts())]
        for last in range(len(self.graph.layers)):
            cuts.append(list(self._extend(cuts, last, budgets, tile_price)))
        return min(cuts[-1], key=lambda route: route.cycles, default=None)

    def _starts(self) -> Iterator[Route]:
        """The model's inputs are all staged, or none is."""
        for ways in (
            zip(*map(self.prices.keepings, self.graph.inputs), strict=True) if self.graph.inputs else [()]
        ):
            live = dict(zip(self.graph.inputs, ways, strict=True))
            spilled = sum(self._spilled(*entry) for entry in live.items())
            cycles = (
                sum(self._surcharge(*entry) for entry in live.items()) + spilled * self.target.arena_worth
            )
            yield Route(cycles, 0, live, spilled)

    def _bytes(self, root: int, keeping: Keeping) -> int:
        size = round_up(self.graph.tensors[root].size(keeping.storage.layout), ALIGNMENT)
        return size * (keeping.storage.memory == self.target.budgeted)

    def _spilled(self, root: int, keeping: Keeping) -> int:
        in_arena = keeping.storage.memory == Memory.ARENA != self.target.budgeted
        return self.graph.tensors[root].size(keeping.storage.layout) * in_arena

    def _surcharge(self, root: int, keeping: Keeping) -> float:
        return 0 if keeping.staged else self.prices.surcharge(root, keeping.storage)

    def _staged(self, segment: Segment, route: Route) -> list[int]:
        roots = ((tensor, self.graph.tensors[tensor].root) for tensor in list(segment.windows)[:-1])
        return [
            tensor for tensor, root in roots if route.live.get(root, self.prices.keepings(root)[0]).staged
        ]

    def _extend(
        self, cuts: list[list[Route]], last: int, budgets: Array, tile_price: float
    ) -> Iterator[Route]:
        ending, joined = self.endings[last], self._joined[last]
        if not (width := max(len(cuts[segment.first]) for segment in ending)):
            return
        result, options = self.graph.result(last), joined.options
        keepings = self.prices.keepings(result.root)
        keepings = keepings if self.thorough or self.graph.tensors[result.root].shared else keepings[:1]

        # For each option and each route up to its segment.
        known = np.zeros((8, len(joined.owners), width))
        cycles, credit, room, main, in_place, spilled, spilled_others, spilled_main = known
        cycles[:], limits = np.inf, [budgets[segment.first : last + 1].min() for segment in ending]
        for index, segment in enumerate(ending):
            rows = slice(joined.starts[index], joined.starts[index + 1])
            escaping = sum(self._size(tensor, self.prices.direct(tensor)) for tensor in segment.escaping)
            surcharge = sum(
                self._surcharge(tensor, self.prices.direct(tensor)) for tensor in segment.escaping
            )
            for slot, route in enumerate(cuts[segment.first]):
                others = sum(self._size(*entry) for entry in route.live.items() if entry[0] != segment.main)
                size, kind, staged = 0, -1, self._staged(segment, route)
                if segment.main is not None:
                    size, way = self._size(segment.main, route.live[segment.main]), route.live[segment.main]
                    if segment.overwrites is not None and way in keepings and not staged:
                        kind = keepings.index(way)
                figures = (
                    route.cycles + surcharge,
                    route.credit,
                    limits[index] - escaping - others,
                    size,
                    kind,
                    route.spilled,
                    sum(self._spilled(*entry) for entry in route.live.items() if entry[0] != segment.main),
                    sum(self._spilled(*entry) for entry in route.live.items() if entry[0] == segment.main),
                )
                known[:, rows, slot] = np.array(figures)[:, None]
                for tensor in staged:
                    room[rows, slot] -= segment.windows[tensor].room
                    cycles[rows, slot] += segment.windows[tensor].cycles

        for kind, keeping in enumerate(keepings):
            size = self._size(result.root, keeping) * (not self.graph.writes_state(last))
            overwritten = (in_place == kind) & (options.tiles == 1) & (not keeping.staged)
            free = room - options.rings - overlapped(main, size, np.where(overwritten, 0, options.lag))
            total = (
                cycles + options.cycles + options.tiles * tile_price + self._surcharge(result.root, keeping)
            )
            together = overlapped(spilled_main, self._spilled(result.root, keeping), options.lag)
            peak = np.maximum(spilled, spilled_others + together)
            total = total + (peak - spilled) * self.target.arena_worth
            if keeping.staged:
                free, total = free - joined.store_room, total + joined.store_cycles
            ready = np.clip(free, 0, credit)
            late = np.maximum(options.early - ready, 0)
            total = np.where(free < options.staging, np.inf, total + late / self.rate)
            saved = np.maximum(
                np.minimum(ready + options.spare + late - options.copied, free - options.lasting), 0
            )
            for flat in sorted({int(np.argmin(total - saved * worth / self.rate)) for worth in CREDIT_WORTH}):
                row, slot = divmod(flat, width)
                if total[row, slot] < np.inf:
                    index = joined.owners[row]
                    segment, before = ending[index], cuts[ending[index].first][slot]
                    used = limits[index] - free[row, slot] + options.staging[row, 0]
                    option, staged = row - joined.starts[index], self._staged(segment, before)
                    choice = Choice(segment, option, keeping, bool(overwritten[row, slot]), staged, used)
                    yield Route(
                        total[row, slot],
                        saved[row, slot],
                        self._live_after(before, choice),
                        peak[row, slot],
                        before,
                        choice,
                    )

    def _live_after(self, before: Route, choice: Choice) -> dict[int, Keeping]:
        segment, graph = choice.segment, self.graph
        live = before.live | {tensor: self.prices.direct(tensor) for tensor in segment.escaping}
        live[graph.result(segment.last).root] = choice.keeping
        return {
            root: keeping for root, keeping in live.items() if graph.tensors[root].last_use > segment.last
        }
