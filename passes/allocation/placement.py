"""The outcome of allocating one memory, and what to tell the user when it is too large."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from rabbet.dialects.boxes import round_up
from rabbet.dialects.mem.buffers import ALIGNMENT
from rabbet.dialects.mem.liveness import Lifetime, live_bytes, separations_of
from rabbet.errors import RabbetError
from rabbet.passes.allocation.offsets import assign_offsets

NAMED_AT_PEAK = 5


@dataclass(frozen=True)
class Placement:
    lifetimes: Sequence[Lifetime]
    offsets: Sequence[int]

    @classmethod
    def of(cls, lifetimes: Sequence[Lifetime], goal: int = 0) -> Placement:
        """Stops improving at `goal`, or at the most that is ever live."""
        goal = max(goal, int(live_bytes(lifetimes).max()))
        return cls(
            lifetimes, assign_offsets([life.size for life in lifetimes], separations_of(lifetimes), goal)
        )

    @property
    def size(self) -> int:
        return max(
            (offset + life.size for offset, life in zip(self.offsets, self.lifetimes, strict=True)), default=0
        )

    def too_large(self, budget: int, names: Sequence[str], subject: str = "the model") -> RabbetError:
        time = int(live_bytes(self.lifetimes).argmax())
        live = [
            (int(life.high[time - life.first] - life.low[time - life.first]), name)
            for life, name in zip(self.lifetimes, names, strict=True)
            if life.first <= time <= life.last
        ]
        peak = sorted((entry for entry in live if entry[0] > 0), reverse=True)
        lines = [f"  {size:>9,} bytes  {name!r}" for size, name in peak[:NAMED_AT_PEAK]]
        if rest := peak[NAMED_AT_PEAK:]:
            lines.append(f"  {sum(size for size, _ in rest):>9,} bytes  in {len(rest)} more")
        return RabbetError(
            f"{subject} does not fit in {budget:,} bytes of SRAM; the least that would do is"
            f" --sram {round_up(self.size, ALIGNMENT)}.\nThese tensors make the peak:\n" + "\n".join(lines)
        )
