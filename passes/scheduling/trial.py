"""Tries a schedule on the tables alone, with the allocator and the DMA planner that will apply it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import count, pairwise

import numpy as np
from msgspec.structs import replace

from rabbet.dialects.boxes import Box, Shape, extent, is_empty, round_up, shifted, whole
from rabbet.dialects.cascade.plan import Memory, Plan
from rabbet.dialects.mem.buffers import ALIGNMENT, bytes_held
from rabbet.dialects.mem.liveness import Lifetime, Touch, live_bytes, touched_bytes
from rabbet.dialects.npu.types import Array
from rabbet.passes.allocation.placement import Placement
from rabbet.passes.copying.planner import plan_copies
from rabbet.passes.copying.room import Room, rectangles_of
from rabbet.passes.copying.tasks import Copy, Move, Parameter, Task, TaskMaker
from rabbet.passes.scheduling.graph import CHANNELS, Graph, last_layer, nest
from rabbet.passes.scheduling.homes import homes_of
from rabbet.passes.scheduling.prices import PriceList
from rabbet.passes.scheduling.staging import has_staging, stage
from rabbet.passes.scheduling.tiles import Unrolled
from rabbet.targets.model import Storages


class Trial:
    def __init__(self, prices: PriceList, plans: Sequence[Plan], goal: int) -> None:
        """`plans` need no blocks, and may have tiles larger than any that runs."""
        self.prices, self.target, self.goal, self._given = prices, prices.target, goal, plans
        self._graph = prices.graph
        if has_staging(plans):
            self._graph = stage(Graph(prices.graph.function.clone()), plans, self.target)
            plans = self._graph.plans()
        own = (index for index, layer in enumerate(self._graph.layers) if not layer.is_copy)
        self._originals = {index: original for original, index in enumerate(own)}
        self._nodes = nest(plans)
        self._unrolled = Unrolled(self._graph, self._nodes, plans)
        self._homes = homes_of(self._graph, plans, self._unrolled.rings)
        self._tile_times: list[int] = []
        self.names: list[str] = []
        self._reserved = [
            plans[last_layer(node)].staging
            for node, span in zip(self._nodes, self._unrolled.spans, strict=True)
            for _ in span
        ]
        self.placement = Placement(*self._lifetimes(), goal, firm=not self.target.computes_in_arena)

    @property
    def sram(self) -> int:
        """With the room for prefetching."""
        return max(self.goal, round_up(self.placement.size, ALIGNMENT))

    @property
    def used(self) -> int:
        """As much of `sram` as the tensors and the copies reach."""
        copies = (copy for copy in self._played[0] if copy.memory == self.target.budgeted)
        return max([self.placement.size, *(copy.offset + copy.parameter.size for copy in copies)])

    @property
    def steps(self) -> int:
        return len(self._unrolled.steps)

    @cached_property
    def plans(self) -> list[Plan]:
        """The given plans, with their real tiles and the best blocks for those."""
        shapes: dict[int, list[Shape]] = defaultdict(list)
        for step in self._unrolled.steps:
            shapes[step.layer].append(extent(step.box))
        plans = list(self._given)
        for index, layer in self._originals.items():
            if self.prices.models[layer]:
                found = shapes[index] or [plans[layer].tile]
                tile = tuple(map(max, zip(*found, strict=True)))
                block, cycles = self.prices.exact(layer, tile, self._storages(index), plans[layer].weights)
                tiles = sum(map(math.prod, found)) / math.prod(tile)
                plans[layer] = replace(plans[layer], tile=tile, block=block, cycles=round(cycles * tiles))
        return plans

    @property
    def cycles(self) -> float:
        return self._played[1]

    @cached_property
    def penalty(self) -> float:
        """For short bursts and drains. Tiles of one layer do not wait for each other."""
        layers = [-1, *(step.layer for step in self._unrolled.steps)]
        return sum(
            task.copied.short_bursts + task.copied.drain * (before != layer)
            for task, (before, layer) in zip(self._tasks, pairwise(layers), strict=True)
            if isinstance(task, Task)
        )

    @cached_property
    def surcharge(self) -> float:
        """What the target asks for the copies and for a slow arena, on top of the time."""
        target, (copies, _, moved) = self.target, self._played
        moved += sum(copy.parameter.size for copy in copies)
        traffic = target.traffic_worth * moved / target.device(Memory.CONSTANTS).bytes_per_cycle
        if not target.arena_worth or target.budgeted == Memory.ARENA:
            return traffic
        spilled = list(self._lives(Memory.ARENA).values())
        peak = live_bytes(spilled, max(life.last for life in spilled) + 1).max()
        return float(traffic + target.arena_worth * peak)

    @cached_property
    def _played(self) -> tuple[list[Copy], float, int]:
        """The copies of weights, the cycles, and the bytes of tensors that are staged."""
        placed = zip(self.placement.lifetimes, self.placement.offsets, strict=True)
        exact = self.placement.firm
        taken = [r for life, offset in placed for r in rectangles_of(life, offset, self._tile_times, exact)]
        moved = sum(task.size for task in self._tasks if isinstance(task, Move))
        return *plan_copies(self.target, self._tasks, Room(self.sram, taken), self._reserved), moved

    def excess_by_layer(self) -> list[int]:
        """How far beyond the goal the buffers and the reservation reach while each layer runs."""
        beyond = (self.placement.tops - self.goal)[self._tile_times].tolist()
        excess = [0] * len(self._given)
        for step, size in zip(self._unrolled.steps, beyond, strict=True):
            if (layer := self._originals.get(step.layer)) is not None:
                excess[layer] = max(excess[layer], size)
        return excess

    def _storages(self, layer: int) -> Storages:
        tensors = *self._graph.layers[layer].inputs, self._graph.layers[layer].output
        return tuple(replace(self._homes[tensor].storage, ring=()) for tensor in tensors)

    def _lifetimes(self) -> tuple[list[Lifetime], Array]:
        """As `allocate` will find them, with the bytes reserved at each time."""
        graph, homes, unrolled, clock = self._graph, self._homes, self._unrolled, count(1)
        touches: dict[int, list[Touch]] = defaultdict(list)
        held = [home.storage.ring or tensor.shape for tensor, home in zip(graph.tensors, homes, strict=True)]
        sizes = [
            bytes_held(shape, home.storage.layout, tensor.element_bytes)
            for shape, tensor, home in zip(held, graph.tensors, homes, strict=True)
        ]

        def touch(time: int, tensor: int, box: Box | None = None, fresh: bool = False) -> None:
            if box is None or not is_empty(box):
                box = shifted(box or whole(graph.tensors[tensor].shape), unrolled.hosts[tensor][1])
                tensor = unrolled.hosts[tensor][0]
                start, stop = touched_bytes(graph.tensors[tensor].shape, held[tensor], sizes[tensor], box)
                touches[homes[tensor].owner].append(Touch(time, start, stop, fresh))

        def run(index: int, box: Box, fresh: bool = False) -> int:
            layer, time = graph.layers[index], next(clock)
            for tensor, part in zip(layer.inputs, layer.body.input_boxes(box), strict=True):
                touch(time, tensor, None if layer.on_cpu else part)
            touch(time, layer.output, box, fresh)
            return time

        awaited = defaultdict(list)
        for copy, after in unrolled.waits.items():
            awaited[after].append(unrolled.steps[copy])
        for tensor in graph.inputs:
            touch(0, tensor)
        reserved = [0]
        for step, size in enumerate(self._reserved):
            self._tile_times.append(run(*unrolled.steps[step]))
            for index, box, _ in awaited.get(step, ()):
                run(index, box)
            reserved += [size] * (1 + len(awaited.get(step, ())))
        for tensor in graph.outputs:
            touch(next(clock), tensor)

        self._touches = {owner: (sizes[owner], touches[owner]) for owner in sorted(touches)}
        lives = self._lives(self.target.budgeted)
        self.names = [graph.tensors[owner].name for owner in lives]
        return list(lives.values()), np.array(reserved + [0] * len(graph.outputs))

    def _lives(self, memory: Memory) -> dict[int, Lifetime]:
        inside = (owner for owner in self._touches if self._homes[owner].storage.memory == memory)
        return {owner: Lifetime.of(*self._touches[owner]) for owner in inside}

    @cached_property
    def _tasks(self) -> list[Task | Move | None]:
        makers = {
            index: TaskMaker(model, self.prices.works(layer), self.plans[layer], self._storages(index))
            for index, layer in self._originals.items()
            if (model := self.prices.models[layer])
        }
        tasks: list[Task | Move | None] = []
        for step, (layer, box, _) in enumerate(self._unrolled.steps):
            if step in self._unrolled.waits:
                source, destination = self._storages(layer)
                moved = bytes_held(extent(box), source.layout, self._graph.result(layer).element_bytes)
                tasks.append(Move(moved, source.memory, destination.memory, self._unrolled.waits[step]))
            elif maker := makers.get(layer):
                size, table = maker.model.weight_bytes[slice(*box[CHANNELS])].sum(), maker.model.table
                weights = (
                    Parameter((layer, box[CHANNELS]), round_up(round(size), ALIGNMENT)) if size else None
                )
                tasks.append(maker.task(box, weights, Parameter(table, len(table)) if table else None))
            else:
                tasks.append(None)
        return tasks
