"""What surrounds the kernels: memories, copies, and the files that build and run them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import pairwise, product
from typing import Any, ClassVar, NamedTuple

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Block, Operation, SSAValue

from rabbet.dialects.boxes import Box, round_up
from rabbet.dialects.cascade.plan import Memory
from rabbet.dialects.dma.ops import StartOp, WaitOp
from rabbet.dialects.loop.arrays import Place
from rabbet.dialects.loop.ops import ArrayOp, CallOp, kernels
from rabbet.dialects.mem.buffers import BufferType, type_of
from rabbet.dialects.mem.ops import ConstantOp, PortOp, StorageOp, ViewOp, owner_of
from rabbet.dialects.npu.signature import functions
from rabbet.errors import RabbetError
from rabbet.lowering.loops_to_c.rolling import Step
from rabbet.lowering.loops_to_c.text import c_type
from rabbet.targets.description import target_of


class Platform:
    """The host. Others override what differs."""

    folders: tuple[str, ...] = ("common",)
    """Under `targets/c/templates`. Each template becomes a file, and the first of a name wins."""
    runners: ClassVar[dict[str, tuple[str, ...]]] = {"run": ("make", "cc")}
    granule: ClassVar[int] = 1
    """Writable memories are a multiple of this many bytes."""

    def __init__(self, module: ModuleOp) -> None:
        self.target, self.kernels = target_of(module), kernels(module)
        self.ops = list(functions(module)[0].body.ops)

    def sizes(self) -> dict[str, int]:
        """The bytes of each memory that is used."""
        ends: dict[str, int] = {}
        for op in self.ops:
            if isinstance(op, StorageOp) and op.offset is not None:
                type = type_of(op.buffer)
                step = 4 if type.memory == Memory.CONSTANTS else self.granule
                ends[type.memory] = max(ends.get(type.memory, 0), round_up(op.address + type.size, step))
        if ends.get(self.target.budgeted, 0) > (self.target.sram or math.inf):
            raise RabbetError(f"arrays are a multiple of {self.granule} bytes here; make the budget one too")
        return ends

    def constants(self) -> bytes:
        data = bytearray(Platform.sizes(self).get(Memory.CONSTANTS, 0))
        for op in self.ops:
            if isinstance(op, ConstantOp) and op.offset is not None:
                data[op.address : op.address + len(op.value.data.data)] = op.value.data.data
        return bytes(data)

    def read_only_bytes(self) -> int:
        tables = (array for kernel in self.kernels.values() for array in kernel.arrays(Place.TABLE))
        return self.sizes().get(Memory.CONSTANTS, 0) + sum(table.bytes for table in tables)

    def elsewhere(self) -> dict[str, int]:
        """The bytes that are taken beside the static arrays."""
        return {}

    def facts(self) -> dict[str, Any]:
        """More variables for the templates."""
        return {}

    def offset(self, buffer: SSAValue) -> int:
        owner = owner_of(buffer)
        if owner.offset is None:
            raise RabbetError("the buffers have no offsets; run allocate first")
        return owner.address

    def pointer(self, buffer: SSAValue, offset: int = 0) -> Step:
        """The address of a byte of a buffer. Each memory is an array named after its role."""
        return Step.of(f"{type_of(buffer).memory} + {{}}", self.offset(buffer) + offset)

    def call(self, op: CallOp, *first: str) -> Step:
        """The call of a kernel as an expression, with any arguments of the platform's `first`."""
        kernel = self.kernels[op.callee]
        types = [
            f"{'const ' * (array.place == Place.INPUT)}{c_type(array.type)}"
            for array in kernel.arrays(Place.INPUT, Place.OUTPUT)
        ]
        pointers = [self.pointer(buffer) for buffer in op.buffers]
        pointers[: len(types)] = [
            Step.of(f"({t} *)({{}})", at) for t, at in zip(types, pointers, strict=False)
        ]
        arguments: list[Step | int] = [*map(Step, first), *pointers, *op.scalars.get_values()]
        return Step.of(f"{kernel.title}({', '.join(['{}'] * len(arguments))})", *arguments)

    def steps(self, op: Operation) -> list[Step]:
        """The statements that carry out an operation of the model's function."""
        match op:
            case CallOp() if self.target.cpu.cores > 1:
                loop = f"for (int32_t core = 0; core < {self.target.cpu.cores}; core++) {{}};"
                return [Step.of(loop, self.call(op, "core"))]
            case CallOp():
                return [Step.of("{};", self.call(op))]
            case StartOp():
                return [
                    Step.of(
                        f"copy_rows({{}}, {{}}, {{}}, {{}}, {rows.destination_pitch}, {rows.source_pitch});",
                        self.pointer(op.destination, rows.destination),
                        self.pointer(op.source, rows.source),
                        rows.bytes,
                        rows.number,
                    )
                    for rows in rows_of(op)
                ]
            case WaitOp() | StorageOp() | ViewOp() | PortOp() | ReturnOp():
                return []
        raise RabbetError(f"this {op.name} cannot be written as C yet; run npu-to-c first")


def local_bytes(op: Operation) -> int:
    """The most that the local arrays inside a kernel or a statement take at once."""

    def of_block(block: Block) -> int:
        own = sum(o.array.bytes for o in block.ops if isinstance(o, ArrayOp) and o.array.place == Place.LOCAL)
        return own + max(map(local_bytes, block.ops), default=0)

    return max((of_block(block) for region in op.regions for block in region.blocks), default=0)


class Rows(NamedTuple):
    """Equally spaced runs of bytes. Offsets count from the start of each buffer."""

    source: int
    destination: int
    bytes: int
    number: int
    source_pitch: int
    destination_pitch: int


def rows_of(copy: StartOp) -> Iterator[Rows]:
    """A copy of a box, in as few two-dimensional pieces as the rings at both ends allow."""
    ends = type_of(copy.source), type_of(copy.destination)
    for box in product(*(_unwrapped(axis, span, ends) for axis, span in enumerate(copy.part.box))):
        yield from _rows(box, ends)


def _unwrapped(
    axis: int, span: tuple[int, int], ends: tuple[BufferType, BufferType]
) -> list[tuple[int, int]]:
    start, stop = span
    cuts = sorted(
        {
            start,
            stop,
            *(at for end in ends for at in range(round_up(start, end.held[axis]), stop, end.held[axis])),
        }
    )
    return list(pairwise(cuts))


def _rows(box: Box, ends: tuple[BufferType, BufferType]) -> Iterator[Rows]:
    firsts = np.array(
        [
            sum(at % held * step for (at, _), held, step in zip(box, end.held, end.strides, strict=True))
            for end in ends
        ]
    )
    # From the innermost outward: how many, and the pitch at both ends. Axes that continue each other merge.
    walks = [(ends[0].element_bytes, np.array([1, 1]))]
    for (start, stop), *strides in reversed(list(zip(box, ends[0].strides, ends[1].strides, strict=True))):
        count, pitches = walks[-1]
        if (count * pitches == strides).all():
            walks[-1] = count * (stop - start), pitches
        elif stop - start > 1:
            walks.append((stop - start, np.array(strides)))
    (length, _), (number, pitches), *outer = [*walks, (1, np.array([0, 0]))]
    for at in np.ndindex(*(count for count, _ in outer)):
        source, destination = (
            firsts + sum(i * pitch for i, (_, pitch) in zip(at, outer, strict=True))
        ).tolist()
        yield Rows(source, destination, length, number, *pitches.tolist())


class CortexM55(Platform):
    folders = ("cortex-m55", "common")
    runners = {"run": ("make", "arm-none-eabi-gcc", "qemu-system-arm"), "run-host": ("make", "cc")}
