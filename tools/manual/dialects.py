"""The tables of docs/dialects.md, from the definitions of operations and attributes."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec
from xdsl.ir import Attribute, Operation, TypeAttribute
from xdsl.irdl import IRDLOperation, OptionalDef, VariadicDef

from rabbet.dialects.record import RecordAttr
from rabbet.dialects.registry import DIALECTS, load_dialect
from rabbet.tools.manual.markdown import described, table


def references() -> dict[str, str]:
    return {name: "\n\n".join(_tables(name)) for name in DIALECTS}


def _tables(name: str) -> Iterator[str]:
    dialect = load_dialect(name)
    yield table(
        ["Operation", "Operands", "Properties", "Meaning"], sorted(map(_operation, dialect.operations))
    )
    yield table(["Type or attribute", "Fields", "Meaning"], sorted(map(_attribute, dialect.attributes)))


def _operation(kind: type[Operation]) -> tuple[str, ...]:
    assert issubclass(kind, IRDLOperation)
    definition = kind.get_irdl_definition()
    operands = (name + "..." * isinstance(operand, VariadicDef) for name, operand in definition.operands)
    properties = (
        name + "?" * (isinstance(stated, OptionalDef) or stated.default_value is not None)
        for name, stated in definition.properties.items()
        if name != "operandSegmentSizes"
    )
    return f"`{kind.name}`", ", ".join(operands), ", ".join(properties), described(kind)


def _attribute(kind: type[Attribute]) -> tuple[str, ...]:
    name = f"`{'!' if issubclass(kind, TypeAttribute) else '#'}{kind.name}`"
    if not issubclass(kind, RecordAttr):
        return name, "", described(kind)
    fields = (field.encode_name + "?" * (not field.required) for field in msgspec.structs.fields(kind.record))
    return name, ", ".join(fields), described(kind) or described(kind.record)
