"""Merges copies into the sequence of tiles, each as early as the DMA and the free bytes allow."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import accumulate, groupby

from rabbet.dialects.cascade.plan import Fetch, Memory
from rabbet.dialects.mem.buffers import ALIGNMENT
from rabbet.errors import RabbetError
from rabbet.passes.copying.room import Rectangle, Room
from rabbet.passes.copying.tasks import Copy, Move, Task, wanted_copies
from rabbet.targets.backends import table_capacity
from rabbet.targets.description import Target
from rabbet.targets.timeline import Event, Timeline

COPY_COMMAND_BYTES = 32
"""About what it takes to start a copy and wait for it."""


def plan_copies(
    target: Target, tasks: Sequence[Task | Move | None], room: Room, reserved: Sequence[int]
) -> tuple[list[Copy], float]:
    """The copies to make, and the estimated cycles with them. A tile on the CPU has no task.

    `room` is the budgeted memory, in which `reserved[tile]` bytes were left for the weights of a tile.
    """
    copies, cycles = [], 0.0
    for on_npu, run in groupby(enumerate(tasks), lambda numbered: numbered[1] is not None):
        if on_npu:
            planner = _Planner(target, {tile: task for tile, task in run if task}, room, reserved)
            cycles += planner.run()
            copies += planner.made
    return copies, cycles


class _Planner:
    """Plays one command stream on a timeline."""

    def __init__(
        self, target: Target, steps: Mapping[int, Task | Move], room: Room, reserved: Sequence[int]
    ) -> None:
        self.target, self.steps = target, steps
        self.tasks = {tile: task for tile, task in steps.items() if isinstance(task, Task)}
        self.timeline = Timeline(target)
        self.source = target.device(Memory.CONSTANTS)
        size = table_capacity(target)
        destroyed = [
            Rectangle(0, size, tile, tile) for tile, task in self.tasks.items() if task.destroys_tables
        ]
        self.rooms = {target.budgeted: room, Memory.TABLES: Room(size, destroyed)}
        self.reserved, self.residents = reserved, list[Copy]()
        self.queue = deque(wanted_copies(self.tasks, target, size))
        self._reservation = cache(self._find_reservation)
        self.made: list[Copy] = []
        self.awaited: dict[int, list[Event]] = defaultdict(list)
        self.copied: set[int] = set()
        durations = (self._duration(tile, copied=True) if tile in self.tasks else 0 for tile in steps)
        self.earliest = dict(zip(steps, accumulate(durations, initial=0.0), strict=False))

    def run(self) -> float:
        started = 0
        for tile, step in self.steps.items():
            while isinstance(step, Task) and self.queue and self._decide(self.queue[0], tile):
                self.queue.popleft()
            for event in self.awaited.pop(tile, ()):
                self.timeline.wait(event)
            if isinstance(step, Move):
                self._move(step)
                continue
            compute, traffic, drain = self._demand(tile, tile in self.copied)
            traffic[self.target.roles.constants] += COPY_COMMAND_BYTES * (len(self.made) - started)
            started = len(self.made)
            self.timeline.kernel(compute, traffic, drain)
        return self.timeline.finish()

    def _move(self, move: Move) -> None:
        self.timeline.wait_kernels(int(move.destination == Memory.FAST))
        source, destination = map(self.target.device_name, (move.source, move.destination))
        self.awaited[move.awaited_after + 1].append(self.timeline.transfer(move.size, source, destination))

    def _decide(self, copy: Copy, tile: int) -> bool:
        """Starts or drops a copy before a tile, or returns False to put the decision off."""
        first, timeline = copy.uses[0], self.timeline
        # Issue must not stall while the accelerator is idle, unless that waits for a copy anyway.
        patience = max([timeline.kernels_end, *(event.end for event in self.awaited.get(tile, ()))])
        if first > tile and not timeline.can_transfer_by(patience):
            return False
        optional = copy.memory != Memory.TABLES and self.target.computes_in_arena
        if optional and not self._pays(copy, tile):
            return True
        # The tile before is still running, so taking its bytes means waiting for it.
        for busy_from in (tile - 1, tile) if first == tile else (tile - 1,):
            if (offset := self._find(copy, busy_from)) is not None:
                timeline.wait_kernels(tile - busy_from)
                self._start(copy, tile, offset)
                return True
        if first == tile and not optional:
            raise RabbetError(f"the schedule leaves no room for {copy.parameter.size} bytes of weights")
        return first == tile or (optional and self._find(copy, first) is None)

    def _pays(self, copy: Copy, tile: int) -> bool:
        first, size = copy.uses[0], copy.parameter.size
        task = self.tasks[first]
        if task.fetch != Fetch.STREAM and len(copy.uses) * task.streamed.weight_passes > 1:
            return True
        needed = self.timeline.kernels_end + self.earliest[first] - self.earliest[tile]
        overhead = self.source.read_latency + COPY_COMMAND_BYTES / self.source.bytes_per_cycle
        idle, moving = needed - self.timeline.transfers_end - overhead, size / self.source.bytes_per_cycle
        saved = sum(self._duration(use, copied=False) - self._duration(use, copied=True) for use in copy.uses)
        # Time in which the constant memory would idle is worth using even if this tile gains nothing.
        return saved > max(moving - idle, 0) + overhead or min(idle, moving) > 2 * overhead

    def _find(self, copy: Copy, busy_from: int) -> int | None:
        room, size, (first, last) = (
            self.rooms[copy.memory],
            copy.parameter.size,
            (copy.uses[0], copy.uses[-1]),
        )
        if copy.memory == Memory.TABLES:
            return room.find(size, size, busy_from, last)
        if not copy.is_resident:
            return room.find(size, ALIGNMENT, busy_from, last)
        # Residents fill their reservation from the top down, lest an early one split it.
        if (reservation := self._reservation(first)) is None:
            return room.find(size, ALIGNMENT, busy_from, last)
        inside = (r.offset for r in self.residents if r.uses[-1] >= first and reservation.low <= r.offset)
        top = min(*inside, reservation.high, room.capacity)
        offset = (top - size) // ALIGNMENT * ALIGNMENT
        if room.is_free(Rectangle(offset, top, busy_from, last)):
            return offset
        return room.find(size, ALIGNMENT, busy_from, last, [reservation] if busy_from < first else [])

    def _find_reservation(self, tile: int) -> Rectangle | None:
        """Where allocation has left room for the weights of a tile and its neighbours."""
        first = last = tile
        while first and self.reserved[first - 1] == self.reserved[tile]:
            first -= 1
        while last + 1 < len(self.reserved) and self.reserved[last + 1] == self.reserved[tile]:
            last += 1
        return self.rooms[self.target.budgeted].highest_gap(self.reserved[tile], first, last)

    def _start(self, copy: Copy, tile: int, offset: int) -> None:
        first, size = copy.uses[0], copy.parameter.size
        copy.start, copy.offset = tile, offset
        self.rooms[copy.memory].take(Rectangle(offset, offset + size, tile, copy.uses[-1]))
        destination = None
        if copy.memory != Memory.TABLES:
            destination = self.target.device_name(copy.memory)
            self.copied.update(copy.uses)
        if copy.is_resident:
            self.residents = [resident for resident in self.residents if resident.uses[-1] >= tile] + [copy]
        self.awaited[first].append(self.timeline.transfer(size, self.target.roles.constants, destination))
        self.made.append(copy)

    def _demand(self, tile: int, copied: bool) -> tuple[float, dict[str, float], float]:
        task = self.tasks[tile]
        work = task.copied if copied else task.streamed
        traffic = defaultdict(float, work.traffic)
        if task.weights:
            device = self.target.device_name(self.target.budgeted if copied else Memory.CONSTANTS)
            traffic[device] += task.weights.size * work.weight_passes
        return work.compute, traffic, work.drain

    def _duration(self, tile: int, copied: bool) -> float:
        compute, traffic, drain = self._demand(tile, copied)
        return self.timeline.duration(compute, traffic) + drain
