"""A start gives a token, and a wait consumes it."""

from __future__ import annotations

from xdsl.ir import ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import IRDLOperation, irdl_attr_definition, irdl_op_definition, operand_def, result_def

from rabbet.dialects.cascade.plan import Memory
from rabbet.dialects.mem.buffers import BufferType, type_of
from rabbet.dialects.mem.ops import ComputeOp, ViewOp, owner_of
from rabbet.dialects.npu.base import require


@irdl_attr_definition
class TokenType(ParametrizedAttribute, TypeAttribute):
    name = "dma.token"


@irdl_op_definition
class StartOp(IRDLOperation):
    """Starts to copy one buffer into another."""

    name = "dma.start"
    source = operand_def(BufferType)
    destination = operand_def(BufferType)
    token = result_def(TokenType)
    assembly_format = "$source `into` $destination attr-dict `:` type($source) `->` type($destination)"

    def __init__(self, source: SSAValue, destination: SSAValue) -> None:
        super().__init__(operands=[source, destination], result_types=[TokenType()])

    def verify_(self) -> None:
        source, destination = type_of(self.source), type_of(self.destination)
        same = (source.tensor, source.layout, source.held) == (
            destination.tensor,
            destination.layout,
            destination.held,
        )
        require(same, "the two ends of a copy must hold the same tensor in the same layout")
        require(destination.memory != Memory.CONSTANTS, "the constant memory cannot be written")
        wait = self.token.get_user_of_unique_use()
        require(isinstance(wait, WaitOp), "a token is awaited exactly once")
        read, written = owner_of(self.source), owner_of(self.destination)
        op = self.next_op
        while op is not wait:
            require(op is not None, "a token is awaited after its start, in the same block")
            assert op is not None
            if not isinstance(op, ViewOp):
                touched = [owner_of(value) for value in op.operands if isinstance(value.type, BufferType)]
                require(written not in touched, f"{op.name} touches a buffer that a copy is still writing")
            if isinstance(op, ComputeOp | StartOp):
                require(
                    owner_of(op.destination) is not read,
                    f"{op.name} writes a buffer that a copy is still reading",
                )
            op = op.next_op


@irdl_op_definition
class WaitOp(IRDLOperation):
    """Returns when a copy has arrived."""

    name = "dma.wait"
    token = operand_def(TokenType)
    assembly_format = "$token attr-dict"

    def __init__(self, token: SSAValue) -> None:
        super().__init__(operands=[token])


@irdl_op_definition
class ReserveOp(IRDLOperation):
    """Keeps a buffer live here, so that allocation leaves room for the copies that are planned later."""

    name = "dma.reserve"
    buffer = operand_def(BufferType)
    assembly_format = "$buffer attr-dict `:` type($buffer)"

    def __init__(self, buffer: SSAValue) -> None:
        super().__init__(operands=[buffer])
