"""Makes rabbet's dialects and passes appear in every xDSL driver."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from xdsl.passes import ModulePass
from xdsl.universe import Universe

from rabbet.dialects.registry import DIALECTS, classes_in, load_dialect


def all_passes() -> list[type[ModulePass]]:
    packages = ("rabbet.passes", "rabbet.lowering")
    return [found for package in packages for found in classes_in(package, ModulePass)]  # type: ignore[type-abstract]


def _factory(found: type[ModulePass]) -> Callable[[], type[ModulePass]]:
    return lambda: found


UNIVERSE = Universe(
    all_dialects={name: partial(load_dialect, name) for name in DIALECTS},
    all_passes={found.name: _factory(found) for found in all_passes()},
)
