"""A PULP cluster through PMSIS: every core runs the same steps, and core 0 also drives the DMA."""

from __future__ import annotations

import base64
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from rabbet.dialects.boxes import round_up
from rabbet.dialects.cascade.plan import Memory
from rabbet.dialects.dma.ops import StartOp, WaitOp
from rabbet.dialects.loop.ops import CallOp
from rabbet.dialects.mem.buffers import ALIGNMENT, type_of
from rabbet.dialects.mem.ops import ConstantOp, owner_of
from rabbet.errors import RabbetError
from rabbet.lowering.loops_to_c.platform import Platform, Rows, local_bytes, rows_of
from rabbet.lowering.loops_to_c.rolling import Step

RELAY = "relay"
"""The array in L2 where weights stop on their way from L3 to L1."""


class Pmsis(Platform):
    runners = {
        "run": ("make", "cc"),
        "run-rv32": ("make", "riscv64-unknown-elf-gcc", "qemu-system-riscv32"),
        "run-xpulp": ("make", "riscv64-unknown-elf-gcc", "qemu-system-riscv32"),
    }

    def __init__(self, module: ModuleOp) -> None:
        super().__init__(module)
        if self.target.cluster is None or self.target.computes_in_arena:
            raise RabbetError("a target on PMSIS needs a [cluster], and computes_in_arena = false")
        self.cluster = self.target.cluster
        self._sizes = super().sizes()
        self._rows = {op: list(rows_of(op)) for op in self.ops if isinstance(op, StartOp)}
        self._near_bytes, self._relay_bytes = self._divide_weights()
        """Constants from the first of these offsets on lie in L3."""
        self.folders = (self.cluster.sdk, *["pmsis-l3"] * bool(self._relay_bytes), "pmsis", "common")
        self._served = self._kernels_served()
        self._numbers: dict[StartOp, int] = {}
        self._started = self._due = self._awaited = 0

        most_local = max(map(local_bytes, self.kernels.values()), default=0)
        self.stacks = self.cluster.stacks(self.target.cpu.cores, most_local)
        if self._sizes.get(Memory.FAST, 0) > (room := self.cluster.l1_bytes - self.stacks.total):
            raise RabbetError(
                f"the cores' stacks take {self.stacks.total:,} bytes of L1; give at most --l1 {room}"
            )

    def sizes(self) -> dict[str, int]:
        """L1 always has an array, so that it has a section."""
        own = {
            Memory.FAST: ALIGNMENT,
            **self._sizes,
            Memory.CONSTANTS: self._near_bytes,
            RELAY: self._relay_bytes,
        }
        return {name: size for name, size in own.items() if size}

    def constants(self) -> bytes:
        return super().constants()[: self._near_bytes]

    def elsewhere(self) -> dict[str, int]:
        return {"stacks": self.stacks.total, "l3": self._sizes.get(Memory.CONSTANTS, 0) - self._near_bytes}

    def facts(self) -> dict[str, Any]:
        far = super().constants()[self._near_bytes :]
        return {
            "cluster": self.cluster,
            "is_gap9": self.cluster.sdk == "gap-sdk",
            "stacks": self.stacks,
            "far_bytes": len(far),
            "far_weights": base64.encodebytes(far).decode(),
        }

    def steps(self, op: Operation) -> list[Step]:
        """Must be asked in running order. A remark keeps one layer's copies out of the loop of another."""
        match op:
            case CallOp():
                return [Step.of("{};\npi_cl_team_barrier();", self.call(op, "core"))]
            case StartOp():
                self._started = self._numbers[op] = self._started + len(self._rows[op])
                return [Step.of(f"{{}}; /* {self._served[op]} */", self._copy(op, r)) for r in self._rows[op]]
            case WaitOp():
                # Copies land in order, so one wait serves for its neighbours and for all earlier copies.
                self._due = max(self._due, self._numbers[op.start])
                if isinstance(op.next_op, WaitOp) or self._due == self._awaited:
                    return []
                self._awaited = self._due
                remark = self._served[op.start]
                return [Step.of(f"await_copies(dma, {{}}); /* {remark} */", self._started - self._due)]
        return super().steps(op)

    def _copy(self, op: StartOp, rows: Rows) -> Step:
        source, destination = (
            self.pointer(op.source, rows.source),
            self.pointer(op.destination, rows.destination),
        )
        inward = rows.bytes, rows.number, rows.destination_pitch, rows.source_pitch
        if type_of(op.source).memory == Memory.FAST:
            outward = rows.bytes, rows.number, rows.source_pitch, rows.destination_pitch
            return Step.of("store(dma, {}, {}, {}, {}, {}, {})", source, destination, *outward)
        address = owner_of(op.source).address + rows.source
        if type_of(op.source).memory == Memory.CONSTANTS and address >= self._near_bytes:
            return Step.of(
                "load_far(dma, {}, {}, {}, {}, {}, {})", destination, address - self._near_bytes, *inward
            )
        return Step.of("load(dma, {}, {}, {}, {}, {}, {})", destination, source, *inward)

    def _kernels_served(self) -> dict[StartOp, str]:
        """For each copy, the kernel whose result it stores, or the first that runs after it has landed."""
        served, latest, landed = dict[StartOp, str](), "", list[StartOp]()
        for op in self.ops:
            if isinstance(op, CallOp):
                latest = self.kernels[op.callee].title
                served |= {start: f"for {latest}" for start in landed if start not in served}
                landed = []
            elif isinstance(op, WaitOp):
                landed.append(op.start)
            elif isinstance(op, StartOp) and type_of(op.source).memory == Memory.FAST:
                served[op] = f"from {latest}"
        return served

    def _divide_weights(self) -> tuple[int, int]:
        """The bytes of constants that stay in L2, and those of the relay for the others."""
        arena, total = (self._sizes.get(memory, 0) for memory in (Memory.ARENA, Memory.CONSTANTS))
        room = self.cluster.l2 - arena
        if total <= room:
            return total, 0
        longest = {op.address: 0 for op in self.ops if isinstance(op, ConstantOp) and op.offset is not None}
        for start, pieces in self._rows.items():
            if isinstance(source := owner_of(start.source), ConstantOp):
                longest[source.address] = max(longest[source.address], *(rows.bytes for rows in pieces))
        relay, least = 0, total
        for near in sorted(longest, reverse=True):
            relay = max(relay, round_up(longest[near], ALIGNMENT), ALIGNMENT)
            least = min(least, near + relay)
            if near + relay <= room:
                if total - near > self.cluster.l3_bytes:
                    raise RabbetError(
                        f"{total - near:,} bytes of weights overflow the {self.cluster.l3_bytes:,} of L3"
                    )
                return near, relay
        raise RabbetError(
            f"the model does not fit in {self.cluster.l2:,} bytes of L2, since its tensors take {arena:,};"
            f" give at least --l2 {arena + least}, or more of L1"
        )
