"""Merges copies into the sequence of tiles, each as early as the DMA and the free bytes allow."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from itertools import accumulate, groupby

from rabbet.dialects.cascade.plan import Fetch, Memory
from rabbet.dialects.mem.buffers import ALIGNMENT
from rabbet.passes.copying.room import Rectangle, Room
from rabbet.passes.copying.tasks import Copy, Task, wanted_copies
from rabbet.targets.backends import table_capacity
from rabbet.targets.description import Target
from rabbet.targets.timeline import Event, Timeline

COPY_COMMAND_BYTES = 32
"""About what it takes to start a copy and wait for it."""


def plan_copies(
    target: Target,
    tasks: Sequence[Task | None],
    capacity: int,
    taken: Iterable[Rectangle],
    reserved: Sequence[Rectangle],
) -> tuple[list[Copy], float]:
    """The copies to make, and the estimated cycles with them. A tile on the CPU has no task.

    `taken` are the buffers in the budgeted memory. `reserved` is free, but meant for its tiles' weights.
    """
    room, copies, cycles = Room(capacity, taken), [], 0.0
    for on_npu, run in groupby(range(len(tasks)), lambda tile: tasks[tile] is not None):
        if on_npu:
            tiles = list(run)
            planner = _Planner(target, tasks, range(tiles[0], tiles[-1] + 1), room, reserved)  # type: ignore[arg-type]
            cycles += planner.run()
            copies += planner.made
    return copies, cycles


class _Planner:
    """Plays one command stream on a timeline."""

    def __init__(
        self, target: Target, tasks: Sequence[Task], tiles: range, room: Room, reserved: Sequence[Rectangle]
    ) -> None:
        self.target, self.tasks, self.tiles = target, tasks, tiles
        self.timeline = Timeline(target)
        self.source = target.device(Memory.CONSTANTS)
        size = table_capacity(target)
        destroyed = [Rectangle(0, size, tile, tile) for tile in tiles if tasks[tile].destroys_tables]
        self.rooms = {target.budgeted: room, Memory.TABLES: Room(size, destroyed)}
        self.reserved = list(reserved)
        self.queue = deque(wanted_copies(tasks, tiles, target, size))
        self.made: list[Copy] = []
        self.awaited: dict[int, list[Event]] = defaultdict(list)
        self.copied: set[int] = set()
        durations = (self._duration(tile, copied=True) for tile in tiles)
        self.earliest = dict(zip(tiles, accumulate(durations, initial=0.0), strict=False))

    def run(self) -> float:
        for tile in self.tiles:
            before = len(self.made)
            while self.queue and self._decide(self.queue[0], tile):
                self.queue.popleft()
            for event in self.awaited.pop(tile, ()):
                self.timeline.wait(event)
            compute, traffic, drain = self._demand(tile, tile in self.copied)
            traffic[self.target.roles.constants] += COPY_COMMAND_BYTES * (len(self.made) - before)
            self.timeline.kernel(compute, traffic, drain)
        return self.timeline.finish()

    def _decide(self, copy: Copy, tile: int) -> bool:
        """Starts or drops a copy before a tile, or returns False to put the decision off."""
        first, timeline = copy.uses[0], self.timeline
        # Issue must not stall while the accelerator is idle, unless that waits for a copy anyway.
        patience = max([timeline.kernels_end, *(event.end for event in self.awaited.get(tile, ()))])
        if first > tile and not timeline.can_transfer_by(patience):
            return False
        if copy.memory != Memory.TABLES and not self._pays(copy, tile):
            return True
        # The tile before is still running, so taking its bytes means waiting for it.
        for busy_from in (tile - 1, tile) if first == tile else (tile - 1,):
            if (offset := self._find(copy, busy_from)) is not None:
                timeline.wait_kernels(tile - busy_from)
                self._start(copy, tile, offset)
                return True
        assert first > tile or copy.memory != Memory.TABLES
        return first == tile or (copy.memory != Memory.TABLES and self._find(copy, first) is None)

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
        if self.tasks[first].fetch != Fetch.RESIDENT:
            return room.find(size, ALIGNMENT, busy_from, last)
        # Residents fill their reservation from its low end, lest an early one split it.
        own = [r for r in self.reserved if r.first <= first <= r.last]
        if own and room.is_free(Rectangle(own[0].low, own[0].low + size, busy_from, last)):
            return own[0].low
        return room.find(size, ALIGNMENT, busy_from, last, own if busy_from < first else ())

    def _start(self, copy: Copy, tile: int, offset: int) -> None:
        first, size = copy.uses[0], copy.parameter.size
        copy.start, copy.offset = tile, offset
        self.rooms[copy.memory].take(Rectangle(offset, offset + size, tile, copy.uses[-1]))
        destination = None
        if copy.memory != Memory.TABLES:
            destination = self.target.device_name(copy.memory)
            self.copied.update(copy.uses)
            if self.tasks[first].fetch == Fetch.RESIDENT:
                self.reserved = [
                    r._replace(low=offset + size) if r.low == offset and r.first <= first <= r.last else r
                    for r in self.reserved
                ]
        self.awaited[first].append(self.timeline.transfer(size, self.target.roles.constants, destination))
        self.made.append(copy)

    def _demand(self, tile: int, copied: bool) -> tuple[float, dict[str, float], float]:
        task = self.tasks[tile]
        work = task.copied if copied else task.streamed
        traffic = dict(work.traffic)
        if task.weights:
            device = self.target.device_name(self.target.budgeted if copied else Memory.CONSTANTS)
            traffic[device] += task.weights.size * work.weight_passes
        return work.compute, traffic, work.drain

    def _duration(self, tile: int, copied: bool) -> float:
        compute, traffic, drain = self._demand(tile, copied)
        return self.timeline.duration(compute, traffic) + drain
