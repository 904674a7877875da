"""Text for terminals, scripts and spreadsheets, in which a name from a user's file stays only a name."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

import msgspec

JSON_FORMAT = 1
"""The version of what `--json` prints. New keys do not change it."""
_FORMULA_STARTS = ("=", "+", "-", "@")


def as_json(facts: Mapping[str, object]) -> str:
    return json.dumps({"format": JSON_FORMAT, **msgspec.to_builtins(facts)}, indent=2)


def printable(text: str, kept: str = "") -> str:
    return "".join(
        letter if letter.isprintable() or letter in kept else ascii(letter)[1:-1] for letter in text
    )


def aligned(header: list[str], rows: list[list[str]], numeric: set[int]) -> str:
    cells = [header, *([printable(cell) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join(
            (cell.rjust if n in numeric else cell.ljust)(widths[n]) for n, cell in enumerate(row)
        ).rstrip()
        for row in cells
    )


def as_csv(
    header: Sequence[str], rows: Iterable[Iterable[object]], quoting: Literal[0, 2] = csv.QUOTE_NONNUMERIC
) -> str:
    """Text that a spreadsheet would take for a formula gets an apostrophe in front."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=quoting)
    writer.writerows([_inert(cell) for cell in row] for row in (header, *rows))
    return text.getvalue()


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    return printable(f"'{cell}" if cell.lstrip(" ").startswith(_FORMULA_STARTS) else cell)


def shortened(name: str, length: int) -> str:
    """Converters join the names of fused layers, and both ends help to tell them apart."""
    head = (length - 3) * 2 // 3
    return name if len(name) <= length else f"{name[:head]}...{name[head + 3 - length :]}"
