"""The compressed form in which an Ethos-U reads its weights."""

from __future__ import annotations

from rabbet.dialects.npu.types import Array
from rabbet.targets.ethosu.codec.format import codes_of
from rabbet.targets.ethosu.codec.reader import decode
from rabbet.targets.ethosu.codec.search import choose_slices
from rabbet.targets.ethosu.codec.writer import write

__all__ = ["decode", "encode"]


def encode(values: Array) -> bytes:
    """Compresses weights from -255 to 255 into a multiple of 16 bytes."""
    codes = codes_of(values)
    return write(codes, choose_slices(codes))
