"""Feature maps: tensors of 1xHxWxC, the one shape that is tiled and that an Ethos-U takes."""

import math

from rabbet.dialects.boxes import Shape


def is_map(shape: Shape) -> bool:
    return len(shape) == 4 and shape[0] == 1


def as_map(shape: Shape) -> Shape:
    """A tensor's shape as a map: the last two axes stay, and the others become rows."""
    *rows, width, depth = 1, 1, *shape
    return 1, math.prod(rows), width, depth


def around(shape: Shape, axis: int) -> Shape:
    """The map in which one axis is the width."""
    return 1, math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
