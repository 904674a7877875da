"""Checks the names in a pipeline as `rabbet-opt -p` takes it."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from xdsl.passes import ModulePass, get_pass_option_infos
from xdsl.utils.arg_spec import parse_pipeline

from rabbet.dialects.spelling import unknown


def require_known_passes(pipeline: str, available: Mapping[str, Callable[[], type[ModulePass]]]) -> None:
    """Raises ValueError, as xDSL would, but with a suggestion."""
    for spec in parse_pipeline(pipeline):
        if spec.name not in available:
            raise ValueError(unknown("pass", spec.name, available))
        options = [option.name.replace("_", "-") for option in get_pass_option_infos(available[spec.name]())]
        for given in spec.parameters:
            if given.replace("_", "-") not in options:
                raise ValueError(f"in {spec.name}, {unknown('option', given, options)}")
