"""The fastest chain of segments within a budget, by dynamic programming over the cuts between layers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rabbet.dialects.boxes import round_up
from rabbet.dialects.cascade.plan import Memory
from rabbet.dialects.mem.buffers import ALIGNMENT, Storage
from rabbet.dialects.npu.types import Array
from rabbet.passes.scheduling.segments import Options, Segment, Segments, overlapped

CREDIT_WORTH = (0.01, 0.9)
"""Each cut keeps its best route by each of these values of a cycle of prefetching, in cycles."""


class Choice(NamedTuple):
    segment: Segment
    option: int
    storage: Storage
    in_place: bool
    used: float
    """Bytes of the budget, by estimate."""


@dataclass(frozen=True)
class Route:
    """A way to run the layers up to some cut."""

    cycles: float
    credit: float
    """Bytes of later weights that could have been prefetched by now."""
    live: dict[int, Storage]
    previous: Route | None = None
    choice: Choice | None = None

    def choices(self) -> list[Choice]:
        found, route = [], self
        while route.previous and route.choice:
            found.append(route.choice)
            route = route.previous
        return found[::-1]

    def used_by_layer(self) -> list[float]:
        return [
            choice.used
            for choice in self.choices()
            for _ in range(choice.segment.first, choice.segment.last + 1)
        ]


class Router:
    def __init__(self, segments: Segments, all_storages: bool) -> None:
        self.segments, self.prices, self.graph = segments, segments.prices, segments.graph
        self.all_storages = all_storages
        self.target = self.prices.target
        self.rate = self.target.device(Memory.CONSTANTS).bytes_per_cycle
        self._joined = [_joined(ending) for ending in segments.ending]
        self._sizes: dict[tuple[int, Storage], int] = {}

    def fastest(self, budgets: Array) -> Route | None:
        """`budgets` has the bytes that may be in use while each layer runs."""
        inputs = {tensor: self.prices.fastest[tensor] for tensor in self.graph.inputs}
        cuts = [[Route(0, 0, inputs)]]
        for last in range(len(self.graph.layers)):
            cuts.append(list(self._extend(cuts, last, budgets)))
        return min(cuts[-1], key=lambda route: route.cycles, default=None)

    def _size(self, tensor: int, storage: Storage) -> int:
        if (tensor, storage) not in self._sizes:
            size = round_up(self.graph.tensors[tensor].size(storage.layout), ALIGNMENT)
            self._sizes[tensor, storage] = size * (storage.memory == self.target.budgeted)
        return self._sizes[tensor, storage]

    def _extend(self, cuts: list[list[Route]], last: int, budgets: Array) -> Iterator[Route]:
        ending, (owners, positions, options) = self.segments.ending[last], self._joined[last]
        width = max(len(cuts[segment.first]) for segment in ending)
        if not width:
            return
        output = self.graph.layers[last].output
        storages = self.prices.alternatives(output)[: None if self.all_storages else 1]
        # For each segment and each route up to it: cycles, credit, room, the main input's size, its storage.
        known = np.zeros((5, len(ending), width))
        known[0] = np.inf
        for index, segment in enumerate(ending):
            room = budgets[segment.first : last + 1].min()
            room -= sum(self._size(tensor, self.prices.fastest[tensor]) for tensor in segment.escaping)
            for slot, route in enumerate(cuts[segment.first]):
                sizes = {tensor: self._size(tensor, storage) for tensor, storage in route.live.items()}
                main = sizes.pop(segment.main) if segment.main in sizes else 0
                same = (
                    segment.main is not None
                    and segment.overwrites is not None
                    and route.live[segment.main] in storages
                )
                in_place = (
                    storages.index(route.live[segment.main]) if same and segment.main is not None else -1
                )
                known[:, index, slot] = route.cycles, route.credit, room - sum(sizes.values()), main, in_place
        cycles, credit, room, main, in_place = known[:, owners]

        for kind, storage in enumerate(storages):
            size = self._size(output, storage) * (self.graph.tensors[output].root == output)
            overwritten = (in_place == kind) & (options.lag == 1)
            free = room - options.rings - overlapped(main, size, np.where(overwritten, 0, options.lag))
            ready = np.minimum(credit, free)
            short = np.maximum(
                options.upfront, options.copied - options.spare + options.tail * (options.copied > 0)
            )
            late = np.maximum(short - ready, 0) * (options.copied > 0)
            total = cycles + options.busy + late / self.rate + self.prices.surcharge(output, storage)
            total[free < options.staging] = np.inf
            saved = np.clip(
                ready + options.spare + late - options.copied, 0, np.maximum(free - options.staging / 2, 0)
            )
            best = {int(np.argmin(total - saved * worth / self.rate)) for worth in CREDIT_WORTH}
            for row, slot in (divmod(flat, width) for flat in sorted(best)):
                if total[row, slot] < np.inf:
                    segment = ending[owners[row]]
                    before = cuts[segment.first][slot]
                    used = budgets[segment.first : last + 1].min() - free[row, slot] + options.staging[row, 0]
                    choice = Choice(segment, int(positions[row]), storage, bool(overwritten[row, slot]), used)
                    live = self._live_after(before, choice)
                    yield Route(total[row, slot], saved[row, slot], live, before, choice)

    def _live_after(self, before: Route, choice: Choice) -> dict[int, Storage]:
        segment, graph = choice.segment, self.graph
        live = before.live | {tensor: self.prices.fastest[tensor] for tensor in segment.escaping}
        live[graph.result(segment.last).root] = choice.storage
        return {
            tensor: storage
            for tensor, storage in live.items()
            if graph.tensors[tensor].last_use > segment.last
        }


def _joined(segments: list[Segment]) -> tuple[Array, Array, Options]:
    """All the segments' options as columns, with the segment and the position that each came from."""
    counts = [len(segment.options.busy) for segment in segments]
    columns = (np.concatenate(column)[:, None] for column in zip(*(s.options for s in segments), strict=True))
    positions = np.concatenate([np.arange(count) for count in counts])
    return np.repeat(np.arange(len(segments)), counts), positions, Options(*columns)
