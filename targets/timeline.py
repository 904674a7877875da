"""When kernels and DMA transfers start and end, given how they share the memories.

Commands are issued in order. Kernels run one after another, each for as long as its arithmetic or
its busiest memory needs. Transfers run one after another too, in the bandwidth that kernels leave.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field

from rabbet.targets.description import Target

KERNELS_IN_FLIGHT = 2


@dataclass(slots=True)
class Event:
    """Times are in cycles. A transfer's end is infinite until the timeline has got that far."""

    issued: float
    start: float
    end: float
    bytes: Mapping[str, float] = field(default_factory=dict)
    """Moved on each device."""
    compute: float = 0


class Timeline:
    def __init__(self, target: Target) -> None:
        self.now = 0.0
        """When the next command can be issued."""
        self._devices = target.devices
        self._in_flight = target.transfers_in_flight
        self._kernels: deque[Event] = deque(maxlen=KERNELS_IN_FLIGHT)
        self._transfers: deque[Event] = deque(maxlen=self._in_flight)
        self._moving: deque[Event] = deque()
        self._moved = 0.0  # bytes of the first moving transfer that have arrived by `_moved_until`
        self._moved_until = 0.0

    @property
    def kernels_end(self) -> float:
        return max(self.now, self._kernels[-1].end) if self._kernels else self.now

    def duration(self, compute: float, traffic: Mapping[str, float]) -> float:
        return max(
            1, compute, *(size / self._devices[name].bytes_per_cycle for name, size in traffic.items())
        )

    def kernel(self, compute: float, traffic: Mapping[str, float], drain: float = 0) -> Event:
        """Queues a kernel, which starts no sooner than `drain` cycles after the one before."""
        self.wait_kernels(KERNELS_IN_FLIGHT - 1)
        start = max(self.now, self._kernels[-1].end + drain) if self._kernels else self.now
        event = Event(self.now, start, start + self.duration(compute, traffic), traffic, compute)
        self._kernels.append(event)
        self._move(self.kernels_end)
        return event

    def transfer(self, size: int, source: str, destination: str | None) -> Event:
        """Queues a copy between devices. No destination means the accelerator's own memory."""
        self.wait_transfers(self._in_flight - 1)
        ends = dict.fromkeys([source, destination or source], size)
        event = Event(self.now, self.now + self._devices[source].read_latency, math.inf, ends)
        self._transfers.append(event)
        self._moving.append(event)
        self._move(self.kernels_end)
        return event

    def can_transfer_by(self, time: float) -> bool:
        """Whether another transfer could be queued without holding up commands beyond `time`."""
        return len(self._transfers) < self._in_flight or self._transfers[0].end <= time

    @property
    def transfers_end(self) -> float:
        """When the queued transfers end, if no further kernel slows them."""
        left = sum(self.duration(0, event.bytes) for event in self._moving)
        if self._moved:
            left -= self.duration(0, dict.fromkeys(self._moving[0].bytes, self._moved))
        return max(self.now, self._moved_until) + left

    def wait_kernels(self, pending: int) -> None:
        if len(self._kernels) > pending:
            self.wait(self._kernels[-1 - pending])

    def wait_transfers(self, pending: int) -> None:
        if len(self._transfers) > pending:
            self.wait(self._transfers[-1 - pending])

    def wait(self, event: Event) -> None:
        while event.end == math.inf:
            self._finish_first(math.inf)
        self.now = max(self.now, event.end)

    def finish(self) -> float:
        self.wait_transfers(0)
        self.wait_kernels(0)
        return self.now

    def _move(self, horizon: float) -> None:
        """Lets transfers run up to a time before which no further kernel can start."""
        while self._moving and self._finish_first(horizon):
            pass

    def _finish_first(self, horizon: float) -> bool:
        event = self._moving[0]
        if not self._moved:
            event.start = max(event.start, self._moved_until)
        time, left = max(event.start, self._moved_until), max(event.bytes.values()) - self._moved
        peak = min(self._devices[name].bytes_per_cycle for name in event.bytes)
        periods = []
        for kernel in self._kernels:
            spare = min(
                self._devices[name].bytes_per_cycle - kernel.bytes.get(name, 0) / (kernel.end - kernel.start)
                for name in event.bytes
            )
            periods += [(kernel.start, peak), (kernel.end, spare)]
        for until, rate in [*periods, (horizon, peak)]:
            if until <= time:
                continue
            if rate > 0 and rate * (until - time) >= left:
                event.end = self._moved_until = time + left / rate
                self._moving.popleft()
                self._moved = 0
                return True
            moved = max(rate, 0) * (until - time)
            time, left = until, left - moved
            self._moved, self._moved_until = self._moved + moved, until
        return False
