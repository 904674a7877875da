"""IR as text, printed after any pass."""

from __future__ import annotations

from xdsl.context import Context
from xdsl.dialects.builtin import Builtin, ModuleOp
from xdsl.dialects.func import Func
from xdsl.parser import Parser
from xdsl.utils.exceptions import DiagnosticException, ParseError

from rabbet.dialects.npu.signature import functions
from rabbet.dialects.registry import DIALECTS, load_dialect
from rabbet.errors import RabbetError


def parse_ir(text: bytes, name: str) -> ModuleOp:
    context = Context()
    for dialect in (Builtin, Func, *map(load_dialect, DIALECTS)):
        context.load_dialect(dialect)
    try:
        module = Parser(context, text.decode("utf-8-sig"), name).parse_module()
        module.verify()
    except (ParseError, DiagnosticException, UnicodeDecodeError) as error:
        raise RabbetError(f"{name} is not valid IR: {error}") from error
    if len(functions(module)) != 1:
        raise RabbetError(f"{name} must hold one function, not {len(functions(module))}")
    return module
