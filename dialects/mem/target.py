"""The target description, carried by the module so that printed IR needs no other file."""

from __future__ import annotations

from typing import Any

import msgspec
from xdsl.ir import Data
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer

from rabbet.dialects.record import parse_plain, print_plain


@irdl_attr_definition
class TargetAttr(Data[bytes]):
    """Holds the description as JSON, which is hashable. Only `rabbet.targets` knows its fields."""

    name = "mem.target"

    @classmethod
    def of(cls, description: Any) -> TargetAttr:
        return cls(msgspec.json.encode(description))

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> bytes:
        return msgspec.json.encode(parse_plain(parser))

    def print_parameter(self, printer: Printer) -> None:
        print_plain(printer, msgspec.json.decode(self.data))
