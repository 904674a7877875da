"""What a chain of reshapes and transposes does to the order of elements."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rabbet.dialects.boxes import Shape
from rabbet.dialects.npu.movement import ReshapeOp, TransposeOp
from rabbet.dialects.npu.types import Array, shape_of


class Loop(NamedTuple):
    size: int
    stride: int


@dataclass(frozen=True)
class Shuffle:
    """Nested loops that read a flat source in the order of the result, as few as will do.

    Two chains move elements alike exactly when their loops are equal.
    """

    loops: tuple[Loop, ...]
    shape: Shape

    @classmethod
    def identity(cls, shape: Shape) -> Shuffle:
        return cls(_merged([Loop(math.prod(shape), 1)]), shape)

    @property
    def moves_nothing(self) -> bool:
        return len(self.loops) <= 1

    def transposed(self, order: Sequence[int]) -> Shuffle | None:
        """None if the axes cut across the loops, as when `[2, 3]` is transposed and then read as `[2, 3]`."""
        rest, axes = list(self.loops), []
        for size in self.shape:
            axes.append(loops := list[Loop]())
            while size > 1:
                loop = rest.pop(0)
                if loop.size > size and loop.size % size == 0:
                    rest.insert(0, Loop(loop.size // size, loop.stride))
                    loop = Loop(size, loop.stride * loop.size // size)
                elif size % loop.size:
                    return None
                loops.append(loop)
                size //= loop.size
        shape = tuple(self.shape[axis] for axis in order)
        return Shuffle(_merged(loop for axis in order for loop in axes[axis]), shape)

    def then(self, moves: Iterable[ReshapeOp | TransposeOp]) -> Shuffle | None:
        shuffle: Shuffle | None = self
        for move in moves:
            if shuffle is None:
                break
            if isinstance(move, TransposeOp):
                shuffle = shuffle.transposed(move.order.get_values())
            else:
                shuffle = Shuffle(shuffle.loops, shape_of(move.result))
        return shuffle

    def as_transpose(self) -> tuple[Shape, list[int]]:
        """The shape to give the source, and the one transpose of it that moves elements alike."""
        source = sorted(self.loops, key=lambda loop: -loop.stride)
        return tuple(loop.size for loop in source), [source.index(loop) for loop in self.loops]

    def within_rows(self, length: int) -> Array | None:
        """Where each element of a row comes from, if all rows of this length are reordered alike."""
        total = math.prod(self.shape)
        if self.moves_nothing or (length < total and math.prod(self.loops[0]) < total):
            return None  # the outermost loop must step through the rows in order
        shape, order = self.as_transpose()
        sources = np.arange(math.prod(shape)).reshape(shape).transpose(order).reshape(-1, length)
        sources = sources - length * np.arange(len(sources))[:, None]
        return sources[0] if (sources == sources[0]).all() else None


def _merged(loops: Iterable[Loop]) -> tuple[Loop, ...]:
    merged: list[Loop] = []
    for loop in loops:
        if merged and merged[-1].stride == loop.size * loop.stride:
            merged[-1] = Loop(merged[-1].size * loop.size, loop.stride)
        elif loop.size > 1:
            merged.append(loop)
    return tuple(merged)
