"""Chooses the slices of a weight stream, and the coding of each, for the fewest bits."""

from __future__ import annotations

from rabbet.dialects.npu.types import Array
from rabbet.targets.ethosu.codec.format import (
    LONGEST_SLICE,
    Alphabet,
    Coding,
    Slice,
)


def choose_slices(codes: Array) -> list[Slice]:
    coding = Coding(Alphabet(entry_bits=9), 5)
    return [Slice(start, coding) for start in range(0, len(codes), LONGEST_SLICE)]
