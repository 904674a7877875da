"""From tiles and copies on buffers to command streams of whole NPU operations."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import accumulate

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from rabbet.dialects.boxes import whole
from rabbet.dialects.cascade.plan import Memory
from rabbet.dialects.dma.ops import StartOp, WaitOp
from rabbet.dialects.ethosu.operations import SHRAM, Span, Transfer
from rabbet.dialects.ethosu.ops import KernelOp, StreamOp, TransferOp
from rabbet.dialects.ethosu.shram import TABLE_SLOT_BYTES, table_offset
from rabbet.dialects.mem.buffers import type_of
from rabbet.dialects.mem.liveness import row_axis
from rabbet.dialects.mem.ops import (
    ComputeOp,
    ConstantOp,
    DefineOp,
    PartOp,
    PortOp,
    StorageOp,
    ViewOp,
    owner_of,
)
from rabbet.dialects.mem.pools import PoolOp
from rabbet.dialects.npu.base import layer_name
from rabbet.dialects.npu.signature import functions
from rabbet.errors import RabbetError
from rabbet.targets.description import Target, target_of
from rabbet.targets.ethosu.kernels import KernelMaker, Placed
from rabbet.targets.ethosu.model import EthosuLayer
from rabbet.targets.ethosu.timeline import REGIONS


@dataclass(frozen=True)
class MemToEthosu(ModulePass):
    """Turns each run of tiles between CPU layers into one `ethosu.stream`, still without waits."""

    name = "mem-to-ethosu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            _Lowering(function.body.block, target_of(op)).run()


class _Lowering:
    def __init__(self, block: Block, target: Target) -> None:
        self.block, self.target = block, target
        self.originals = {op.destination: op.source for op in block.ops if isinstance(op, StartOp)}
        self.maker = cache(self._maker)
        self.sections = cache(self._sections)

    def run(self) -> None:
        if self.target.accelerator is None:
            raise RabbetError(f"{self.target.name} has no Ethos-U; its pipeline is npu-to-c")
        if not any(isinstance(op, PoolOp) and op.pool.data.memory == Memory.TABLES for op in self.block.ops):
            raise RabbetError("the copies are not planned; run insert-dma first")
        runs: list[list[ComputeOp | StartOp]] = [[]]
        shared: dict[StorageOp, SSAValue] = {}
        for op in self.block.ops:
            if isinstance(op, StartOp) or (isinstance(op, ComputeOp) and op.definition.cpu is None):
                runs[-1].append(op)
            elif isinstance(op, PortOp | ComputeOp):
                buffers = [op.buffer] if isinstance(op, PortOp) else [*op.inputs, op.destination]
                for buffer in buffers:
                    shared.setdefault(owner_of(buffer), buffer)
                runs.append([])
        for run in filter(None, runs):
            Rewriter.insert_op(self._stream(run, shared), InsertPoint.after(run[-1]))
        lowered = {op for run in runs for op in run}
        for op in reversed(list(self.block.ops)):
            if op in lowered or isinstance(op, WaitOp | PoolOp) or _is_spent(op):
                Rewriter.erase_op(op)

    def _stream(self, run: list[ComputeOp | StartOp], shared: dict[StorageOp, SSAValue]) -> StreamOp:
        instructions: list[Operation] = []
        read: dict[SSAValue, None] = {}
        written: dict[SSAValue, None] = {}
        for op in run:
            lowered = self._transfers(op) if isinstance(op, StartOp) else self._kernels(op)
            for instruction in lowered:
                instruction.location = op.location
            instructions += lowered
            sources = op.inputs if isinstance(op, ComputeOp) else [op.source]
            read |= dict.fromkeys(source for source in sources if source not in written)
            written[op.destination] = None

        def visible(buffers: dict[SSAValue, None]) -> list[SSAValue]:
            owners = dict.fromkeys(owner_of(buffer) for buffer in buffers)
            return [owner.buffer for owner in owners if owner in shared and not isinstance(owner, ConstantOp)]

        return StreamOp(self.target.npu, visible(read), visible(written), instructions)

    def _transfers(self, op: StartOp) -> list[Operation]:
        source = _span(op.source)
        if type_of(op.destination).memory == Memory.TABLES:
            return [
                TransferOp(
                    Transfer(source, SHRAM, table_offset(self.target.npu) + owner_of(op.destination).address)
                )
            ]
        destination = _span(op.destination)
        if op.tile is None:
            return [TransferOp(Transfer(source, destination.region, destination.offset))]
        return [
            TransferOp(
                Transfer(
                    Span(source.region, source.offset + read, size),
                    destination.region,
                    destination.offset + written,
                )
            )
            for read, written, size in _runs(op)
        ]

    def _kernels(self, tile: ComputeOp) -> list[Operation]:
        maker, parameters = (
            self.maker(tile.definition, (*tile.inputs, tile.destination)),
            list(tile.parameters),
        )
        table = owner_of(parameters.pop()).address // TABLE_SLOT_BYTES if maker.layer.table else None
        sections = self.sections(parameters[0]) if parameters else ()
        return [KernelOp(kernel) for kernel in maker.kernels(tile.box, sections, table)]

    def _maker(self, definition: DefineOp, buffers: tuple[SSAValue, ...]) -> KernelMaker:
        assert definition.plan is not None
        placed = [
            Placed.of(type_of(buffer), _span(buffer).region, _span(buffer).offset) for buffer in buffers
        ]
        return KernelMaker(EthosuLayer(self.target, definition.body()), definition.plan.data.block, placed)

    def _sections(self, weights: SSAValue) -> list[Span]:
        constant, span = owner_of(self.originals.get(weights, weights)), _span(weights)
        assert isinstance(constant, ConstantOp) and constant.sections is not None
        lengths = constant.sections.get_values()
        offsets = accumulate(lengths, initial=span.offset)
        return [Span(span.region, offset, length) for offset, length in zip(offsets, lengths, strict=False)]


def _runs(op: StartOp) -> Iterator[tuple[int, int, int]]:
    """A copy of rows as offsets in its two buffers and a length. It breaks where either ring wraps."""
    ends, box = (type_of(op.source), type_of(op.destination)), op.part.box
    axis = row_axis(ends[0].shape)
    if axis is None or any(whole(end.held[axis + 1 :]) != box[axis + 1 :] for end in ends):
        raise RabbetError("its loads and stores must be of whole rows on an Ethos-U", layer_name(op))
    (row, stop), pitch = box[axis], ends[0].strides[axis]
    while row < stop:
        read, written = (row % end.held[axis] for end in ends)
        rows = min(stop - row, ends[0].held[axis] - read, ends[1].held[axis] - written)
        yield read * pitch, written * pitch, rows * pitch
        row += rows


def _span(buffer: SSAValue) -> Span:
    """A buffer of which no tile needs any part has no offset, and may be said to lie anywhere."""
    type, owner = type_of(buffer), owner_of(buffer)
    return Span(REGIONS.index(type.memory), 0 if owner.offset is None else owner.address, type.size)


def _is_spent(op: Operation) -> bool:
    """Buffers stay, since they say how large each region is."""
    if isinstance(op, StorageOp):
        return op.offset is None or type_of(op.buffer).memory == Memory.TABLES
    return isinstance(op, DefineOp | ViewOp | PartOp) and not op.results[0].uses
