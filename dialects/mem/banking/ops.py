"""Lays a memref out in banks, and reads and writes it by bank and offset."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.dialects.builtin import I64, DenseArrayBase, IndexType, MemRefType, i64
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    SameVariadicOperandSize,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import Pure

from rabbet.dialects.mem.banking.nests import problem_of, sites_of
from rabbet.dialects.mem.banking.problem import Problem
from rabbet.dialects.mem.banking.proof import Copy, prove
from rabbet.dialects.mem.banking.syntax import accesses_of
from rabbet.dialects.mem.banking.types import BankedType, Banking, banked_type
from rabbet.dialects.verifying import require


@irdl_op_definition
class BankOp(IRDLOperation):
    """Holds a memref's words in banks. Its verifier proves that the accesses of every cycle fit the ports."""

    name = "mem.bank"
    source = operand_def(MemRefType)
    memory = result_def(BankedType)
    assembly_format = "$source attr-dict `:` type($source) `to` type($memory)"

    def __init__(self, source: SSAValue, banking: Banking) -> None:
        super().__init__(operands=[source], result_types=[BankedType.of(source.type, banking)])

    @property
    def banking(self) -> Banking:
        return banked_type(self.memory).banking.data

    def problem(self) -> Problem:
        return problem_of(self.source, self.banking.ram)

    def copies(self, problem: Problem) -> list[Copy]:
        sites, reads = sites_of(self.source), problem.lanes("read")
        wired = {}
        for id, lane in reads.items():
            copies = sites[id.group, id.access].copies
            require(len(copies) == 1 or id.lane < len(copies), f"{lane.label} is wired to no copy")
            wired[id] = copies[id.lane % len(copies)]
        return [
            Copy(scheme, frozenset(id for id in reads if wired[id] == number))
            for number, scheme in enumerate(self.banking.copies)
        ]

    def verify_(self) -> None:
        same = self.memory.type == BankedType.of(self.source.type, self.banking)
        require(same, "the banks hold the words of the memref")
        owner = self.source.owner
        home = owner.parent if isinstance(owner, Operation) else owner
        require(
            self.parent is home and banks_of(self.source) == [self],
            "a memref is banked once, where it is made",
        )
        rewritten = {isinstance(access.op, ReadOp | WriteOp) for access in accesses_of(self.source)}
        require(len(rewritten) < 2, "either every access goes through the banks, or none does yet")
        problem = self.problem()
        prove(problem, self.copies(problem))


def banks_of(memref: SSAValue) -> list[BankOp]:
    return [use.operation for use in memref.uses if isinstance(use.operation, BankOp)]


@irdl_op_definition
class UnbankOp(IRDLOperation):
    """Gathers the words back into the memref, for a caller to see."""

    name = "mem.unbank"
    memory = operand_def(BankedType)
    assembly_format = "$memory attr-dict `:` type($memory)"

    def __init__(self, memory: SSAValue) -> None:
        super().__init__(operands=[memory])


@irdl_op_definition
class LocateOp(IRDLOperation):
    """The bank and offset of a word in one copy. The lanes of an unrolled loop may each name their own."""

    name = "mem.locate"
    memory = operand_def(BankedType)
    indices = var_operand_def(IndexType)
    copy = prop_def(DenseArrayBase[I64])
    bank = result_def(IndexType)
    offset = result_def(IndexType)
    traits = traits_def(Pure())
    assembly_format = "$memory `[` $indices `]` `in` $copy attr-dict `:` type($memory)"

    def __init__(self, memory: SSAValue, indices: Sequence[SSAValue], copies: Sequence[int]) -> None:
        super().__init__(
            operands=[memory, indices],
            properties={"copy": DenseArrayBase.from_list(i64, copies)},
            result_types=[IndexType(), IndexType()],
        )

    def verify_(self) -> None:
        type, copies = banked_type(self.memory), self.copy.get_values()
        require(isinstance(self.memory.owner, BankOp), "the memory comes from a mem.bank")
        require(len(self.indices) == len(type.shape), "there is one index for each axis")
        known = copies and all(0 <= copy < len(type.banking.data.copies) for copy in copies)
        require(known, f"the memory does not have the copies {list(copies)}")


def _locator(memory: SSAValue, bank: SSAValue, offset: SSAValue) -> LocateOp:
    op = bank.owner
    paired = isinstance(op, LocateOp) and (op.memory, op.bank, op.offset) == (memory, bank, offset)
    require(paired, "a bank and its offset come from one mem.locate on the same memory")
    assert isinstance(op, LocateOp)
    return op


@irdl_op_definition
class ReadOp(IRDLOperation):
    """Reads one bank."""

    name = "mem.read"
    memory = operand_def(BankedType)
    bank = operand_def(IndexType)
    offset = operand_def(IndexType)
    value = result_def()
    assembly_format = "$memory `[` $bank `]` `` `[` $offset `]` attr-dict `:` type($memory) `->` type($value)"

    def __init__(self, place: LocateOp) -> None:
        element = banked_type(place.memory).words.element_type
        super().__init__(operands=[place.memory, place.bank, place.offset], result_types=[element])

    @property
    def locator(self) -> LocateOp:
        return _locator(self.memory, self.bank, self.offset)

    def verify_(self) -> None:
        element = banked_type(self.locator.memory).words.element_type
        require(self.value.type == element, f"the memory holds {element}")


@irdl_op_definition
class WriteOp(IRDLOperation):
    """Writes one word to a bank of every copy."""

    name = "mem.write"
    value = operand_def()
    memory = operand_def(BankedType)
    banks = var_operand_def(IndexType)
    offsets = var_operand_def(IndexType)
    irdl_options = (SameVariadicOperandSize(),)
    assembly_format = (
        "$value `,` $memory `[` $banks `]` `` `[` $offsets `]` attr-dict `:` type($value) `,` type($memory)"
    )

    def __init__(self, value: SSAValue, places: Sequence[LocateOp]) -> None:
        banks, offsets = [place.bank for place in places], [place.offset for place in places]
        super().__init__(operands=[value, places[0].memory, banks, offsets])

    @property
    def locators(self) -> list[LocateOp]:
        places = [_locator(self.memory, *pair) for pair in zip(self.banks, self.offsets, strict=True)]
        every = [(number,) for number in range(len(banked_type(self.memory).banking.data.copies))]
        in_order = [place.copy.get_values() for place in places] == every
        one_word = len({tuple(place.indices) for place in places}) == 1
        require(in_order and one_word, "a write goes to the same word of every copy, in order")
        return places

    def verify_(self) -> None:
        element = banked_type(self.locators[0].memory).words.element_type
        require(self.value.type == element, f"the memory holds {element}")
