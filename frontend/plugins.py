"""Operators that other packages add."""

from __future__ import annotations

from typing import TypeVar

ENTRY_POINTS = "rabbet.operators"

TableT = TypeVar("TableT")


def with_plugins(importers: TableT) -> TableT:
    """A table of importers, once installed packages have added theirs.

    Looking for those takes a while, so it waits until a model has an operator that rabbet lacks.
    """
    from importlib.metadata import entry_points

    for entry in entry_points(group=ENTRY_POINTS):
        entry.load()
    return importers
