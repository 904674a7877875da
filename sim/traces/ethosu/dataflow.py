"""Who writes each byte and who reads it, found by following a program's addresses.

An actor is a number: an instruction, counted through all the streams, or beyond those the caller or
a CPU operator.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rabbet.dialects.cascade.plan import Memory as Role
from rabbet.dialects.ethosu import footprints, shram
from rabbet.dialects.ethosu.footprints import Footprint, Patch
from rabbet.dialects.ethosu.operations import (
    CONSTANTS,
    FAST_SCRATCH,
    SCRATCH,
    SHRAM,
    Instruction,
    Kernel,
    Span,
    Transfer,
)
from rabbet.dialects.npu.types import Array
from rabbet.sim.ethosu import Memory, Region
from rabbet.sim.program import Partition, Program

_NOBODY = -1
_READER_BITS = 32


class Holding(NamedTuple):
    """`size` bytes between two addresses, live from one actor's start to another's end."""

    low: int
    high: int
    size: int
    writer: int
    reader: int
    successor: int | None
    """Who writes over them."""


class Outsider(NamedTuple):
    position: int
    """The instruction that comes next."""
    tensor: str
    """The name of what it writes."""


class Use(NamedTuple):
    kernel: int
    purpose: str


class _Ledger:
    """The last writer and the last reader of each byte of a memory."""

    def __init__(self, size: int) -> None:
        self.writers = np.full(size, _NOBODY, np.int32)
        self.readers = np.full(size, _NOBODY, np.int32)
        self.holdings: list[Holding] = []

    def read(self, patch: Patch, actor: int) -> set[int]:
        _view(self.readers, patch)[...] = actor
        writers = _view(self.writers, patch).ravel()
        return set(writers[_run_starts(writers)].tolist()) - {_NOBODY}

    def write(self, patch: Patch, actor: int) -> None:
        writers, readers = _view(self.writers, patch), _view(self.readers, patch)
        pairs = (writers.astype(np.int64) << _READER_BITS | readers.view(np.uint32)).ravel()
        starts = _run_starts(pairs)
        stops = np.append(starts[1:], len(pairs))
        firsts, lasts = (
            patch.start
            + np.array(writers.strides) // writers.itemsize @ np.unravel_index(ends, writers.shape)
            for ends in (starts, stops - 1)
        )
        successor = None if actor == _NOBODY else actor
        for pair in np.unique(pairs[starts]).tolist():
            if (writer := pair >> _READER_BITS) != _NOBODY:
                runs = pairs[starts] == pair
                low, high, size = firsts[runs].min(), lasts[runs].max() + 1, (stops - starts)[runs].sum()
                reader = int(readers.flat[starts[runs][0]])
                self.holdings.append(Holding(int(low), int(high), int(size), writer, reader, successor))
        # What is never read lives while it is written.
        writers[...] = readers[...] = actor


def _view(notes: Array, patch: Patch) -> Array:
    counts, strides = zip(*reversed(patch.repeats), (patch.length, 1), strict=True)
    size = notes.itemsize
    return np.ndarray(counts, notes.dtype, notes, patch.start * size, [stride * size for stride in strides])


def _run_starts(values: Array) -> Array:
    return np.append(0, np.flatnonzero(values[1:] != values[:-1]) + 1)


class Dataflow:
    def __init__(self, program: Program) -> None:
        self.instructions: list[Instruction] = [
            entry.instruction for partition in program.partitions for entry in partition.instructions
        ]
        self.outsiders: dict[int, Outsider] = {}
        self.producers: dict[int, set[int]] = {}
        """For each kernel and transfer, who computed the feature maps that it reads."""
        self.uses: dict[int, Use] = {}
        """The first kernel to read what each transfer brought, if any does."""
        self.scales: dict[int, list[Array]] = {}
        """The scale records of each core of a kernel, if they come from the constants."""
        self._program = program
        self._ledgers: dict[Memory, _Ledger] = {}
        self._roles: dict[Memory, Role] = {}
        self._regions: dict[int, Region] = {}
        self._position = 0
        self._follow()

    def holdings(self) -> dict[Role, list[Holding]]:
        """Everything that the arena and the fast memory hold in the course of an inference."""
        found: dict[Role, list[Holding]] = {}
        for memory, role in self._roles.items():
            found.setdefault(role, []).extend(self._ledger(memory).holdings)
        return found

    def _follow(self) -> None:
        model = self._program.model
        states = self._program.states
        partitions = {partition.operator: partition for partition in self._program.partitions}
        for tensor in (*model.inputs, *states):
            self._outside([], [tensor])
        for index, operator in enumerate(model.operators):
            if index in partitions:
                self._stream(partitions[index])
            else:
                self._outside(model.fed_inputs(operator), operator.outputs)
        self._outside([*model.outputs, *states], [])
        for ledger in self._ledgers.values():
            if size := len(ledger.writers):
                ledger.write(Patch(0, 0, size, size), _NOBODY)

    def _ledger(self, memory: Memory) -> _Ledger:
        if memory not in self._ledgers:
            self._ledgers[memory] = _Ledger(len(memory.data))
        return self._ledgers[memory]

    def _outside(self, reads: Iterable[int], writes: list[int]) -> None:
        actor, tensors = len(self.instructions) + len(self.outsiders), self._program.model.tensors
        self.outsiders[actor] = Outsider(self._position, tensors[writes[0]].name if writes else "")
        for indices, access in (reads, _Ledger.read), (writes, _Ledger.write):
            for index in indices:
                is_plain = not isinstance(tensors[index].element, str)  # not the handle of a variable
                if is_plain and (region := self._program.tensors.region(index)).size:
                    patch = Patch(0, region.start, region.start + region.size, region.size)
                    access(self._ledger(region.memory), patch, actor)

    def _stream(self, partition: Partition) -> None:
        own_memory = Memory(partition.npu.banks * shram.BANK_BYTES).whole()
        self._regions = {**dict(enumerate(partition.regions)), SHRAM: own_memory}
        for scratch in (SCRATCH, FAST_SCRATCH):
            self._roles[partition.regions[scratch].memory] = partition.roles[scratch]
        for instruction, _, _ in partition.instructions:
            if isinstance(instruction, Kernel):
                self._kernel(instruction, footprints.table(partition.npu, instruction))
            elif isinstance(instruction, Transfer):
                source, destination = footprints.of_transfer(instruction)
                self.producers[self._position] = self._through_transfers(self._read(source))
                self._write(destination)
            self._position += 1

    def _kernel(self, kernel: Kernel, table: Footprint) -> None:
        actor, box = self._position, footprints.whole(kernel)
        sources = {
            "weights": self._read(footprints.of_spans(kernel.weights + kernel.scales)),
            "a table": self._read(table),
            "a feature map": (inputs := self._read(footprints.inputs(kernel, box))),
        }
        for purpose, writers in sources.items():
            for writer in filter(self._is_transfer, writers):
                self.uses.setdefault(writer, Use(actor, purpose))
        self.producers[actor] = self._through_transfers(inputs)
        origins = [self._origin(span) for span in kernel.scales]
        if origins and all(origins):
            constants = self._regions[CONSTANTS].data
            self.scales[actor] = [constants[s.offset : s.offset + s.length] for s in origins if s]
        self._write(footprints.output(kernel, box))

    def _origin(self, span: Span) -> Span | None:
        """The place in the constants that a span is at, or was copied from."""
        if span.region == CONSTANTS:
            return span
        for writer in filter(self._is_transfer, self._read(footprints.of_spans([span]))):
            transfer = self.instructions[writer]
            if isinstance(transfer, Transfer) and transfer.source.region == CONSTANTS:
                return Span(CONSTANTS, transfer.source.offset + span.offset - transfer.offset, span.length)
        return None

    def _is_transfer(self, actor: int) -> bool:
        return actor not in self.outsiders and isinstance(self.instructions[actor], Transfer)

    def _through_transfers(self, writers: set[int]) -> set[int]:
        return {
            producer
            for writer in writers
            for producer in (self.producers[writer] if self._is_transfer(writer) else [writer])
        }

    def _placed(self, footprint: Footprint) -> list[tuple[_Ledger, Patch]]:
        regions = [self._regions[patch.region] for patch in footprint]
        return [
            (self._ledger(region.memory), patch._replace(start=region.start + patch.start))
            for patch, region in zip(footprint, regions, strict=True)
            if region.memory.writable and patch.length
        ]

    def _read(self, footprint: Footprint) -> set[int]:
        placed = self._placed(footprint)
        return {writer for ledger, patch in placed for writer in ledger.read(patch, self._position)}

    def _write(self, footprint: Footprint) -> None:
        for ledger, patch in self._placed(footprint):
            ledger.write(patch, self._position)
