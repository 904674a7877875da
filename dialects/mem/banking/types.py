"""The type of a banked memory."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate

from msgspec.structs import astuple
from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Attribute, ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from rabbet.dialects.boxes import Shape
from rabbet.dialects.mem.banking.problem import Ram
from rabbet.dialects.mem.banking.proof import Copy
from rabbet.dialects.mem.banking.schemes import Interleaved, Scheme
from rabbet.dialects.mem.banking.syntax import bits_of
from rabbet.dialects.record import RecordAttr


@irdl_attr_definition
class RamAttr(RecordAttr[Ram]):
    """As a memref's memory space, says what its banks can do: `memref<64xi8, #mem.ram<read_ports = 2>>`."""

    name = "mem.ram"
    record = Ram


class Banking(Ram, frozen=True, kw_only=True):
    """A RAM, and the scheme of each copy that is built of it."""

    copies: tuple[Scheme, ...]

    @classmethod
    def of(cls, ram: Ram, copies: Iterable[Copy]) -> Banking:
        return cls(*astuple(ram), copies=tuple(copy.scheme for copy in copies))

    @property
    def ram(self) -> Ram:
        return Ram(*astuple(self)[:-1])

    @property
    def first_banks(self) -> list[int]:
        """Banks are numbered through all the copies. This is where each copy starts, and then the total."""
        return [0, *accumulate(scheme.count for scheme in self.copies)]

    def verify(self, shape: Shape, word_bits: int) -> None:
        if not self.copies:
            raise VerifyException("a memory has at least one copy")
        limit, chip = self.bank_limit, self.fixed
        for number, scheme in enumerate(self.copies):
            if not scheme.suits(shape):
                raise VerifyException(f"the scheme of copy {number} does not suit the shape {list(shape)}")
            if scheme.count > limit:
                raise VerifyException(f"copy {number} has {scheme.count} banks, and the limit is {limit}")
            if (scheme.chip if isinstance(scheme, Interleaved) else None) != chip:
                raise VerifyException("a scheme is `fixed` exactly when its RAM is, and on the same banks")
            if isinstance(scheme, Interleaved) and scheme.strides[-1] * 8 < word_bits:
                raise VerifyException(
                    f"elements of {word_bits} bits overlap at strides {list(scheme.strides)}"
                )


@irdl_attr_definition
class BankingAttr(RecordAttr[Banking]):
    name = "mem.banking"
    record = Banking


@irdl_attr_definition
class BankedType(ParametrizedAttribute, TypeAttribute):
    """`!mem.banked<memref<8xi32>, <depth = 2, copies = [<kind = xor, masks = [5]>]>>`."""

    name = "mem.banked"
    words: MemRefType[Attribute]
    banking: BankingAttr

    @classmethod
    def of(cls, memref: Attribute, banking: Banking) -> BankedType:
        assert isinstance(memref, MemRefType)
        return cls(MemRefType(memref.element_type, memref.shape), BankingAttr(banking))

    @classmethod
    def parse_parameters(cls, parser: AttrParser) -> list[Attribute]:
        with parser.in_angle_brackets():
            words = parser.parse_type()
            parser.parse_punctuation(",")
            return [words, BankingAttr(BankingAttr.parse_parameter(parser))]

    def print_parameters(self, printer: Printer) -> None:
        with printer.in_angle_brackets():
            printer.print_attribute(self.words)
            printer.print_string(", ")
            self.banking.print_parameter(printer)

    @property
    def shape(self) -> Shape:
        return self.words.get_shape()

    def verify(self) -> None:
        self.banking.data.verify(self.shape, bits_of(self.words.element_type))


def banked_type(memory: SSAValue) -> BankedType:
    assert isinstance(memory.type, BankedType)
    return memory.type


def stated_ram(memory: SSAValue) -> Ram | None:
    """What a memref's type says of its banks, if anything."""
    assert isinstance(memory.type, MemRefType)
    return memory.type.memory_space.data if isinstance(memory.type.memory_space, RamAttr) else None
