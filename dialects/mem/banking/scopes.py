"""What is known at one point of a loop nest, in one lane: each index as a sum of counters."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation, SSAValue

from rabbet.dialects.mem.banking.linear import Linear, NotAffine
from rabbet.dialects.mem.banking.problem import Loop
from rabbet.dialects.mem.banking.syntax import Applied, applied, bounds_of

_ARITHMETIC: dict[str, Callable[[Linear, Linear], Linear]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.floordivsi": operator.floordiv,
}
_NATURAL: dict[str, Callable[[Linear, Linear], Linear]] = {
    "arith.divsi": operator.floordiv,
    "arith.divui": operator.floordiv,
    "arith.remsi": operator.mod,
    "arith.remui": operator.mod,
    "arith.shrsi": lambda a, b: a // b.power_of_two(),
    "arith.shrui": lambda a, b: a // b.power_of_two(),
    "arith.shli": lambda a, b: a * b.power_of_two(),
}
"""These agree with Python's operators while no operand is negative."""


@dataclass(frozen=True)
class Span:
    """A loop's values: `first`, then `step` more each time."""

    first: Linear
    step: int
    trips: int
    widened: bool
    """Whether the loop's length varies, so that these are all the values that it might take."""


@dataclass(frozen=True)
class Scope:
    values: Mapping[SSAValue, Linear] = field(default_factory=dict)
    loops: Mapping[str, Loop] = field(default_factory=dict)
    lane: int = 0
    """Row-major over the enclosing unrolled loops."""
    places: tuple[str, ...] = ()
    """The same, in words."""
    owner: str = ""
    """Added to the names of counters that belong to one unsynchronised lane."""

    def counting(self, variable: SSAValue, loop: Loop, base: Linear) -> Scope:
        values = {**self.values, variable: base + loop.value}
        return replace(self, values=values, loops={**self.loops, loop.name: loop})

    def evaluate(self, expression: Applied) -> list[Linear]:
        return expression.compiled(Linear)({operand: self._value(operand) for operand in expression.operands})

    def span(self, loop: Operation) -> Span:
        starts, stops, (step,) = map(self.evaluate, bounds_of(loop))
        if step.coefficients or step.constant <= 0:
            raise NotAffine("is in a loop whose step is not a positive constant")
        length = stops[0] - starts[0]
        if len(starts) == len(stops) == 1 and not length.coefficients:
            return Span(starts[0], step.constant, max(0, -(-length.constant // step.constant)), False)
        first = max(self.extremes(start)[0] for start in starts)
        stop = min(self.extremes(stop)[1] for stop in stops)
        moves = [
            value for start in starts for value in (start.constant - first, *start.coefficients.values())
        ]
        pace = math.gcd(step.constant, *moves)
        return Span(Linear(first), pace, max(0, -(-(stop - first) // pace)), True)

    def extremes(self, value: Linear) -> tuple[int, int]:
        travels = [move * (self.loops[name].trips - 1) for name, move in value.coefficients.items()]
        return value.constant + sum(t for t in travels if t < 0), value.constant + sum(
            t for t in travels if t > 0
        )

    def _value(self, value: SSAValue) -> Linear:
        if value in self.values:
            return self.values[value]
        op, name = value.owner, f"%{value.name_hint}" if value.name_hint else "a value"
        if not isinstance(op, Operation):
            raise NotAffine(f"depends on {name}, an argument that is not a loop's counter")
        if op.name == "arith.constant" and isinstance(constant := op.properties["value"], IntegerAttr):
            return Linear(constant.value.data)
        if op.name == "affine.apply":
            return self.evaluate(applied(op, op.operands))[0]
        if op.name not in _ARITHMETIC and op.name not in _NATURAL and op.name != "arith.index_cast":
            raise NotAffine(f"depends on {name}, which comes from {op.name}")
        operands = [self._value(operand) for operand in op.operands]
        if op.name in _NATURAL and min(self.extremes(operand)[0] for operand in operands) < 0:
            raise NotAffine(f"gives {op.name} a negative operand")
        result = operands[0] if len(operands) == 1 else (_ARITHMETIC | _NATURAL)[op.name](*operands)
        least, greatest = self.extremes(result)
        if max(~least, greatest).bit_length() >= getattr(value.type, "bitwidth", 64):
            raise NotAffine(f"overflows {name}, an {value.type}")
        return result


def constant_trips(loop: Operation) -> int | None:
    """How often a loop runs, unless its bounds depend on something outside it."""
    try:
        return Scope().span(loop).trips
    except NotAffine:
        return None
