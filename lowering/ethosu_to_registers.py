"""From whole operations to the register writes and commands that launch them."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from rabbet.dialects.ethosu.encoding import encode, prologue
from rabbet.dialects.ethosu.ops import CommandOp, InstructionOp, Launch, StreamOp, WaitOp, streams
from rabbet.errors import RabbetError


@dataclass(frozen=True)
class EthosuToRegisters(ModulePass):
    """Turns each instruction into a command that sets every register it depends on.

    Registers are written ahead of an instruction's waits, so that it starts as soon as they end.
    """

    name = "ethosu-to-registers"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for stream in streams(op):
            if stream.synchronized is None:
                raise RabbetError("the stream has no waits yet: run insert-waits before ethosu-to-registers")
            _lower(stream)


def _lower(stream: StreamOp) -> None:
    npu, block = stream.npu.data, stream.region.block
    ops = [op for op in block.ops if isinstance(op, InstructionOp)]
    encoded = [encode(npu, op.instruction.data) for op in ops]
    writes = [values for values, _ in encoded]
    for index in reversed(range(len(ops) - 1)):
        if isinstance(ops[index], WaitOp):
            writes[index], writes[index + 1] = writes[index + 1], {}
    if writes:
        writes[0] = prologue(npu) | writes[0]
    for op, values, (_, command) in zip(ops, writes, encoded, strict=True):
        lowered = CommandOp(Launch(command, tuple(values.items())))
        lowered.location = op.location
        block.insert_op_before(lowered, op)
        block.detach_op(op)
