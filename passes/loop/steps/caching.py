"""Steps that put a local array between a loop and the memory that it reads or writes."""

from __future__ import annotations

import math
from typing import NamedTuple, cast, get_args

import numpy as np
from xdsl.ir import Operation
from xdsl.rewriter import InsertPoint, Rewriter

from rabbet.dialects.loop.arrays import Declared, Type, dtype_named
from rabbet.dialects.loop.expressions import (
    ONE,
    ZERO,
    Expr,
    Index,
    Load,
    apply,
    load,
    loads,
    variable,
    variables,
)
from rabbet.dialects.loop.ops import ArrayOp, ForOp, IfOp, StoreOp
from rabbet.dialects.loop.schedule import CacheRead, CacheWrite, Fuse, Vectorize
from rabbet.dialects.loop.scopes import Scope
from rabbet.passes.loop.steps.editing import (
    accesses,
    apply_step,
    check,
    is_padded,
    locals_in,
    loops_in,
    padded_loads,
    rewrite,
    writes,
)
from rabbet.passes.loop.steps.ordering import fuse, is_contiguous


class _Axis(NamedTuple):
    """Of the box that an iteration reads: every `step`th index from `first`, `length` times."""

    first: Index
    step: int
    length: Index
    within: Index
    """The position in the box that the loops inside are at."""


def _axis(at: Index, counts: dict[str, Index], array: str) -> _Axis:
    steps = {name: at.step(name) for name in counts}
    check(all(step is not None and step >= 0 for step in steps.values()), f"it reads no box of {array}")
    inner = [(name, step) for name, step in steps.items() if step]
    first = at.plus(Index.sum(inner), -1)
    inner = [(name, factor) for name, factor in inner if counts[name] != ONE]
    step, count = math.gcd(*(factor for _, factor in inner)) or 1, ONE
    for name, factor in inner:
        check(not variables(counts[name]) & counts.keys(), f"it reads no box of {array}")
        count = count.plus(counts[name].plus(-1), factor // step)
    return _Axis(first, step, count, Index.sum((name, factor // step) for name, factor in inner))


def _only_access(loop: ForOp, array: str, into: str) -> tuple[Load, Scope]:
    elements, scope = accesses(loop, array), Scope.at(loop)
    check(
        array in scope.arrays and len(elements) == 1, f"it must use an outer array {array} in exactly one way"
    )
    check(into not in scope.arrays and into not in locals_in(loop), f"{into} is taken")
    guards = [op for op in loop.walk() if isinstance(op, IfOp) and accesses(op, array)]
    check(not guards, f"it uses {array} under a condition")
    return elements[0], scope


@apply_step.register
def cache_read(step: CacheRead, loop: ForOp) -> None:
    """For a convolution's pixel, the copy is the row of im2col."""
    element, scope = _only_access(loop, step.array, step.into)
    source = scope.arrays[step.array]
    check(step.array not in writes(loop), f"it writes {step.array}")
    type = cast(Type, step.type or source.type)
    holds = type in get_args(Type) and np.can_cast(dtype_named(source.type), dtype_named(type))
    check(holds and (type[0] == "f") == (source.type[0] == "f"), f"{type} cannot stand for {source.type}")
    counts: dict[str, Index] = {}
    for inner in loops_in(loop)[1:]:
        if accesses(inner, step.array):
            check(counts.setdefault(inner.variable.data, inner.count) == inner.count, "its loops have tails")
    fills = {found.arguments[1] for found in padded_loads(loop) if found.arguments[0] == element}
    check(len(fills) <= 1 and not any(map(loads, fills)), f"it pads {step.array} with more than one constant")
    axes = [_axis(at, counts, step.array) for at in element.indices]
    sizes = [scope.range(axis.length)[1] for axis in axes]

    def cached(indices: list[Index]) -> Load:
        return load(
            step.into, sum((at * math.prod(sizes[a + 1 :]) for a, at in enumerate(indices)), cast(Expr, ZERO))
        )

    def copy(fill: Expr | None) -> ForOp:
        names = [f"{step.into}{axis}" for axis in range(len(axes))]
        own = [ZERO if axis.length == ONE else variable(name) for name, axis in zip(names, axes, strict=True)]
        value = Load(
            step.array, tuple(axis.first.plus(at, axis.step) for axis, at in zip(axes, own, strict=True))
        )
        nest: Operation = StoreOp(cached(own), value if fill is None else apply("padded", value, fill))
        for name, axis in reversed(list(zip(names, axes, strict=True))):
            nest = ForOp(name, axis.length, [nest])
        return cast(ForOp, nest)

    def redirected(expr: Expr) -> Expr:
        if is_padded(expr) and expr.arguments[0] == local:
            return local
        return local if expr == element else expr

    local, fill = cached([axis.within for axis in axes]), next(iter(fills), None)
    rewrite(loop.body.ops, {}, redirected)
    copier: Operation = copy(fill)
    if fill is not None and all(size <= full for size, full in zip(sizes, source.shape, strict=True)):
        # Most boxes touch no padding, and are copied in longer runs without tests.
        first = Load(step.array, tuple(axis.first for axis in axes))
        last = Load(step.array, tuple(axis.first.plus(axis.length.plus(-1), axis.step) for axis in axes))
        copier = IfOp(scope.is_inside(first, last), [copy(None)], [copier])
    array = ArrayOp(Declared(step.into, type, (math.prod(sizes),)))
    Rewriter.insert_op([array, copier], InsertPoint.at_start(loop.body.block))
    for nest in (
        [copier] if isinstance(copier, ForOp) else [region.block.first_op for region in copier.regions]
    ):
        _lengthen_runs(cast(ForOp, nest))


def _lengthen_runs(nest: ForOp) -> None:
    """Fuses the innermost loops of a copy as far as they are contiguous, and vectorises the result."""
    anchor, before = nest.parent_block(), nest.prev_op
    for outer in reversed(loops_in(nest)[:-1]):
        if not is_contiguous(outer):
            break
        fuse(Fuse(loop=outer.variable.data), outer)
    assert anchor is not None
    innermost = loops_in(cast(Operation, before.next_op if before else anchor.first_op))[-1]
    apply_step(Vectorize(loop=innermost.variable.data), innermost)


@apply_step.register
def cache_write(step: CacheWrite, loop: ForOp) -> None:
    """A sum then stays in a register, and reaches memory once."""
    element, scope = _only_access(loop, step.array, step.into)
    inner = {own.variable.data for own in loops_in(loop)[1:]}
    check(step.array in writes(loop), f"it does not write {step.array}")
    fixed = not variables(element) & inner and len(loads(element)) == 1
    check(fixed, f"an iteration writes more than one element of {step.array}")
    first, local = next(op for op in loop.body.ops if accesses(op, step.array)), load(step.into)
    overwrites = isinstance(first, StoreOp) and first.element == element and element not in loads(first.value)
    rewrite(loop.body.ops, {}, lambda expr: local if expr == element else expr)
    start = [
        ArrayOp(Declared(step.into, scope.arrays[step.array].type)),
        *[StoreOp(local, element)] * (not overwrites),
    ]
    Rewriter.insert_op(start, InsertPoint.at_start(loop.body.block))
    loop.body.block.add_op(StoreOp(element, local))
