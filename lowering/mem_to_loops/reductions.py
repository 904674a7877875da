"""Nests that combine all the elements along some axes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from rabbet.dialects.loop.expressions import Index, apply
from rabbet.dialects.loop.ops import Family
from rabbet.dialects.npu.arithmetic import largest_distance
from rabbet.dialects.npu.reductions import ArgMaxOp, ExtremeOp, MeanOp, ReduceMaxOp, ReduceOp, SummingOp
from rabbet.dialects.npu.types import is_float, shape_of
from rabbet.lowering.mem_to_loops.nest import Nest, build
from rabbet.lowering.mem_to_loops.outputs import clamp, clamp_codes, finish, limits
from rabbet.lowering.mem_to_loops.windows import start_sum
from rabbet.targets.c.rescaling import ROOM_32


@contextmanager
def _gathered(op: ReduceOp, nest: Nest) -> Iterator[list[Index]]:
    """Loops over the elements of the input that make up one of the result."""
    axes, shape = op.axes.get_values(), shape_of(op.input)
    counts = [*[1] * (3 - len(axes)), *(shape[axis] for axis in axes)]
    names = [*(f"k{number}" for number in range(len(counts) - 3)), "ky", "kx", "k"]
    with nest.loops(**dict(zip(names, counts, strict=True))) as steps:
        along = dict(zip(axes, steps[len(steps) - len(axes) :], strict=True))
        yield [along.get(axis, at) for axis, at in enumerate(nest.at)]


@build.register
def _sum(op: SummingOp, nest: Nest) -> Family:
    bound = op.count() * largest_distance(op.input)
    with nest.tile():
        total = start_sum(nest, bound)
        with _gathered(op, nest) as source:
            nest.store(total, total + nest.centered(0, source, bound >= ROOM_32))
        divides = isinstance(op, MeanOp) and is_float(op.input)
        nest.write(finish(nest, total / float(op.count()) if divides else total, min(bound, 2**63)))
    return Family.LANES


@build.register
def _extreme(op: ExtremeOp, nest: Nest) -> Family:
    with nest.tile() as at:
        best = nest.let("sum", nest.read(0, at))
        with _gathered(op, nest) as source:
            nest.store(
                best, apply("max" if isinstance(op, ReduceMaxOp) else "min", best, nest.read(0, source))
            )
        nest.write(clamp_codes(nest, best))
    return Family.LANES


@build.register
def _arg_max(op: ArgMaxOp, nest: Nest) -> Family:
    (axis,) = op.axes.get_values()
    with nest.tile() as at:
        best, found = nest.let("best", nest.read(0, at)), nest.let("found", 0)
        with _gathered(op, nest) as source:
            x = nest.read(0, source)
            beats = apply("<", best, x)
            if is_float(op.input):  # the first NaN wins, as in numpy
                beats = apply("and", apply("==", best, best), apply("==", apply("<=", x, best), 0))
            with nest.when(beats):
                nest.store(best, x)
                nest.store(found, source[axis])
        nest.write(clamp(found, *limits(nest), (0, op.count() - 1)))
    return Family.ROWS
