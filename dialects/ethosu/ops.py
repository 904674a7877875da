"""Command streams of whole NPU operations."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    prop_def,
    region_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import NoTerminator

from rabbet.dialects.ethosu.operations import Kernel, Npu, Transfer, Wait
from rabbet.dialects.mem.buffers import BufferType
from rabbet.dialects.record import RecordAttr


@irdl_attr_definition
class NpuAttr(RecordAttr[Npu]):
    name = "ethosu.npu"
    record = Npu


@irdl_attr_definition
class KernelAttr(RecordAttr[Kernel]):
    name = "ethosu.kernel"
    record = Kernel


@irdl_attr_definition
class TransferAttr(RecordAttr[Transfer]):
    name = "ethosu.transfer"
    record = Transfer


@irdl_attr_definition
class WaitAttr(RecordAttr[Wait]):
    name = "ethosu.wait"
    record = Wait


@irdl_op_definition
class KernelOp(IRDLOperation):
    """Queues a convolution, a pooling or an elementwise operation."""

    name = "ethosu.kernel"
    instruction = prop_def(KernelAttr)
    assembly_format = "$instruction attr-dict"

    def __init__(self, kernel: Kernel) -> None:
        super().__init__(properties={"instruction": KernelAttr(kernel)})


@irdl_op_definition
class TransferOp(IRDLOperation):
    """Queues a DMA copy."""

    name = "ethosu.transfer"
    instruction = prop_def(TransferAttr)
    assembly_format = "$instruction attr-dict"

    def __init__(self, transfer: Transfer) -> None:
        super().__init__(properties={"instruction": TransferAttr(transfer)})


@irdl_op_definition
class WaitOp(IRDLOperation):
    """Stalls until few enough kernels or transfers are unfinished."""

    name = "ethosu.wait"
    instruction = prop_def(WaitAttr)
    assembly_format = "$instruction attr-dict"

    def __init__(self, wait: Wait) -> None:
        super().__init__(properties={"instruction": WaitAttr(wait)})


@irdl_op_definition
class StreamOp(IRDLOperation):
    """One call of the NPU. Its operands are the buffers that it shares with the CPU and the caller."""

    name = "ethosu.stream"
    inputs = var_operand_def(BufferType)
    outputs = var_operand_def(BufferType)
    npu = prop_def(NpuAttr)
    region = region_def("single_block")
    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    traits = traits_def(NoTerminator())
    assembly_format = (
        "qualified($npu) (`reads` `(` $inputs^ `:` type($inputs) `)`)?"
        " (`writes` `(` $outputs^ `:` type($outputs) `)`)? attr-dict-with-keyword $region"
    )

    def __init__(
        self, npu: Npu, inputs: Sequence[SSAValue], outputs: Sequence[SSAValue], ops: Sequence[Operation]
    ) -> None:
        super().__init__(
            operands=[inputs, outputs], properties={"npu": NpuAttr(npu)}, regions=[Region(Block(ops))]
        )
