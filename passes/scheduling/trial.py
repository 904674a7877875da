"""Tries a schedule on the tables alone, with the allocator and the DMA planner that will apply it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import count

from msgspec.structs import replace

from rabbet.dialects.boxes import Box, Shape, extent, is_empty, round_up, whole
from rabbet.dialects.cascade.plan import Plan
from rabbet.dialects.mem.buffers import ALIGNMENT, Storage, bytes_held
from rabbet.dialects.mem.liveness import Lifetime, Touch, touched_bytes
from rabbet.passes.allocation.placement import Placement
from rabbet.passes.copying.planner import plan_copies
from rabbet.passes.copying.room import rectangles_of
from rabbet.passes.copying.tasks import Parameter, Task, TaskMaker
from rabbet.passes.scheduling.graph import last_layer, nest
from rabbet.passes.scheduling.homes import homes_of
from rabbet.passes.scheduling.prices import PriceList
from rabbet.passes.scheduling.tiles import Unrolled
from rabbet.targets.model import Storages


class Trial:
    def __init__(self, prices: PriceList, plans: Sequence[Plan], goal: int) -> None:
        """`plans` may have tiles larger than any that runs, and no blocks. `self.plans` are complete."""
        self.graph, self.target, self.models, self.goal = prices.graph, prices.target, prices.models, goal
        self.nodes = nest(plans)
        self.unrolled = Unrolled(self.graph, self.nodes, plans)
        self.homes = homes_of(self.graph, plans, self.unrolled.rings)
        self.plans = self._with_blocks(prices, plans)
        self.names: list[str] = []
        self.tile_times: list[int] = []
        tensors, staging = self._lifetimes()
        self._tensor_count = len(tensors)
        self.placement = Placement.of([*tensors, *staging], goal)

    @property
    def sram(self) -> int:
        """With the room for prefetching."""
        return max(self.goal, self.placement.size)

    @cached_property
    def cycles(self) -> float:
        placed = zip(self.placement.lifetimes, self.placement.offsets, strict=True)
        shapes = [list(rectangles_of(lifetime, offset, self.tile_times)) for lifetime, offset in placed]
        taken = [rectangle for shape in shapes[: self._tensor_count] for rectangle in shape]
        reserved = [rectangle for shape in shapes[self._tensor_count :] for rectangle in shape]
        return plan_copies(self.target, self._tasks(), self.sram, taken, reserved)[1]

    def excess_by_layer(self) -> list[int]:
        """How far beyond the goal the buffers reach that are live while each layer runs."""
        excess = [0] * len(self.plans)
        for lifetime, offset in zip(self.placement.lifetimes, self.placement.offsets, strict=True):
            if (beyond := offset + lifetime.size - self.goal) > 0:
                for rectangle in rectangles_of(lifetime, offset, self.tile_times):
                    for step in self.unrolled.steps[rectangle.first : rectangle.last + 1]:
                        excess[step.layer] = max(excess[step.layer], beyond)
        return excess

    def _storages(self, layer: int) -> Storages:
        tensors = *self.graph.layers[layer].inputs, self.graph.layers[layer].output
        return tuple(Storage(self.homes[t].storage.memory, self.homes[t].storage.layout) for t in tensors)

    def _with_blocks(self, prices: PriceList, plans: Sequence[Plan]) -> list[Plan]:
        shapes: dict[int, list[Shape]] = defaultdict(list)
        for step in self.unrolled.steps:
            shapes[step.layer].append(extent(step.box))
        complete = list(plans)
        for layer, found in shapes.items():
            if self.models[layer]:
                tile = tuple(map(max, zip(*found, strict=True)))
                block, cycles = prices.exact(layer, tile, self._storages(layer), plans[layer].weights)
                tiles = sum(map(math.prod, found)) / math.prod(tile)
                complete[layer] = replace(plans[layer], tile=tile, block=block, cycles=round(cycles * tiles))
        return complete

    def _lifetimes(self) -> tuple[list[Lifetime], list[Lifetime]]:
        """Of the tensors and of the staging areas, in the order that `cascade-to-mem` makes them."""
        graph, clock = self.graph, count(1)
        touches: dict[int, list[Touch]] = defaultdict(list)
        held = [
            home.storage.ring or tensor.shape for tensor, home in zip(graph.tensors, self.homes, strict=True)
        ]
        sizes = [
            bytes_held(shape, home.storage.layout, tensor.element_bytes)
            for shape, tensor, home in zip(held, graph.tensors, self.homes, strict=True)
        ]

        def touch(time: int, tensor: int, box: Box | None = None, fresh: bool = False) -> None:
            shape = graph.tensors[tensor].shape
            if box is None or not is_empty(box):
                start, stop = touched_bytes(shape, held[tensor], sizes[tensor], box or whole(shape))
                touches[self.homes[tensor].owner].append(Touch(time, start, stop, fresh))

        for tensor in graph.inputs:
            touch(0, tensor)
        staging, staging_names = [], []
        for node, span in zip(self.nodes, self.unrolled.spans, strict=True):
            first = next(clock)
            for index, box, fresh in self.unrolled.steps[span.start : span.stop]:
                layer, time = graph.layers[index], next(clock)
                self.tile_times.append(time)
                for tensor, part in zip(layer.inputs, layer.body.input_boxes(box), strict=True):
                    touch(time, tensor, part)
                touch(time, layer.output, box, fresh)
            if size := self.plans[last_layer(node)].staging:
                staging.append(Lifetime.of(size, [Touch(first, 0, size), Touch(next(clock), 0, size)]))
                staging_names.append(f"weights of {graph.result(last_layer(node)).name}")
        for tensor in graph.outputs:
            touch(next(clock), tensor)

        owners = [
            owner for owner in sorted(touches) if self.homes[owner].storage.memory == self.target.budgeted
        ]
        self.names = [graph.tensors[owner].name for owner in owners] + staging_names
        return [Lifetime.of(sizes[owner], touches[owner]) for owner in owners], staging

    def _tasks(self) -> list[Task | None]:
        makers = [
            TaskMaker(self.target, model, plan, self._storages(layer)) if model else None
            for layer, (model, plan) in enumerate(zip(self.models, self.plans, strict=True))
        ]
        tasks: list[Task | None] = []
        for layer, box, _ in self.unrolled.steps:
            if (maker := makers[layer]) is None:
                tasks.append(None)
                continue
            size, table = maker.model.weight_bytes[slice(*box[3])].sum(), maker.model.table
            weights = Parameter((layer, box[3]), round_up(int(size) + ALIGNMENT, ALIGNMENT)) if size else None
            tasks.append(maker.task(box, weights, Parameter(table, len(table)) if table else None))
        return tasks
