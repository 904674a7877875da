"""Trims the fixed cost of a command's process, which outweighs the work on a small model.

The library does none of this, since its process belongs to the caller.
"""

from __future__ import annotations

import dataclasses
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import Any


@contextmanager
def short_process() -> Iterator[None]:
    """To be entered before numpy and xDSL are imported. Also a decorator."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # idle ones spin, and the matrices are small
    gc.set_threshold(1_000_000, 10, 100)  # there are many lasting objects, and few cycles of garbage
    _share_generated_methods()
    _import_tflite_on_demand()
    yield
    gc.freeze()  # spares the collection at exit


def _share_generated_methods() -> None:
    """`dataclasses` compiles the source of each method anew, and xDSL has 250 classes, many of them alike."""
    compiled = cache(partial(compile, filename="<string>", mode="exec"))
    vars(dataclasses)["exec"] = lambda source, *scopes: exec(compiled(source), *scopes)


class _ClassPerModule(ModuleType):
    """A package in which each module stands for the class of the same name."""

    def __getattr__(self, name: str) -> Any:
        if not find_spec(module := f"{self.__name__}.{name}"):
            raise AttributeError(name)
        return getattr(import_module(module), name)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, getattr(value, name, value))


def _import_tflite_on_demand() -> None:
    """The schema's binding would import all its 180 tables, of which a model uses a dozen."""
    spec = find_spec("tflite")
    assert spec is not None
    sys.modules["tflite"] = module_from_spec(spec)
    sys.modules["tflite"].__class__ = _ClassPerModule
