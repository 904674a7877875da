"""xDSL's parser, taught the locations that it cannot read by itself."""

from __future__ import annotations

import re

from xdsl.context import Context
from xdsl.dialects.builtin import LocationAttr
from xdsl.parser import Parser
from xdsl.utils.lexer import Token
from xdsl.utils.mlir_lexer import MLIRTokenKind

_LOCATION_ALIAS = re.compile(r'^#\w+ = loc\((?:"(?:\\.|[^"\\\n])*"|[^"/\n])*\)(?=\r?$)', re.MULTILINE)


class IrParser(Parser):
    def __init__(self, context: Context, text: str, name: str) -> None:
        # `mlir-opt` defines aliases of locations below their uses. On the first line, they renumber no other.
        aliases = "".join(f"{alias} " for alias in _LOCATION_ALIAS.findall(text))
        super().__init__(context, aliases + _LOCATION_ALIAS.sub("", text), name)

    def _parse_location(self) -> LocationAttr:
        """xDSL takes a name that is not ASCII for bytes."""
        if (token := self._current_token).kind == MLIRTokenKind.BYTES_LIT:
            self._parser_state.current_token = Token(MLIRTokenKind.STRING_LIT, token.span)
        return super()._parse_location()
