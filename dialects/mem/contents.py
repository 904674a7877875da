"""What a memory holds once its buffers have their offsets."""

from __future__ import annotations

from collections.abc import Iterable

from xdsl.ir import Operation

from rabbet.dialects.cascade.plan import Memory
from rabbet.dialects.mem.buffers import type_of
from rabbet.dialects.mem.ops import ConstantOp, StorageOp


def placed_in(memory: Memory, ops: Iterable[Operation]) -> list[StorageOp]:
    placed = (op for op in ops if isinstance(op, StorageOp) and op.offset is not None)
    return [op for op in placed if type_of(op.buffer).memory == memory]


def bytes_used(memory: Memory, ops: Iterable[Operation]) -> int:
    """Up to the end of the last buffer."""
    return max((op.address + type_of(op.buffer).size for op in placed_in(memory, ops)), default=0)


def constant_image(ops: Iterable[Operation], size: int) -> bytes:
    """The constant memory, with zeros between and after its buffers."""
    image = bytearray(size)
    for op in placed_in(Memory.CONSTANTS, ops):
        assert isinstance(op, ConstantOp)
        image[op.address : op.address + len(op.value.data.data)] = op.value.data.data
    return bytes(image)
