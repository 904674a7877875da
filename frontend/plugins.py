"""Operators and dialects that other packages add. Looking for those takes a while, so it is done late."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TypeVar

from xdsl.ir import Dialect

ENTRY_POINTS = "rabbet.operators"

TableT = TypeVar("TableT")


def with_plugins(importers: TableT) -> TableT:
    """A table of importers, once installed packages have added theirs."""
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINTS):
        entry.load()
    return importers


def outside_dialects() -> Iterator[tuple[str, Callable[[], Dialect]]]:
    from importlib.metadata import entry_points

    for entry in entry_points(group="xdsl.universe"):
        if entry.name not in ("rabbet", "xdsl"):
            yield from entry.load().all_dialects.items()
