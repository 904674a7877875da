"""Matches the names that a user gives to those in a model."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence

from rabbet.dialects.boxes import Shape
from rabbet.errors import RabbetError


def require_known(name: str, known: Sequence[str], kind: str) -> None:
    if name not in known:
        nearest = ", ".join(map(repr, difflib.get_close_matches(name, known, cutoff=0)))
        raise RabbetError(f"the model has no {kind} named {name!r}; the nearest are {nearest}")


def named_shapes(shapes: Mapping[str, Sequence[int]], ranks: Mapping[str, int | None]) -> dict[str, Shape]:
    """Checks shapes against the inputs' names and ranks. The empty name stands for a model's only input."""
    named = {}
    for name, shape in shapes.items():
        if not name and len(ranks) != 1:
            raise RabbetError(
                f"the model has the inputs {list(ranks)}; say which with --input-shape NAME=..."
            )
        require_known(name := name or next(iter(ranks)), list(ranks), "input")
        if ranks[name] not in (None, len(shape)):
            raise RabbetError(f"input {name!r} has {ranks[name]} axes, but --input-shape gives {len(shape)}")
        if min(shape, default=1) < 1:
            raise RabbetError(f"input {name!r} cannot have the shape {list(shape)}; sizes must be positive")
        named[name] = tuple(shape)
    return named
