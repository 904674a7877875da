"""Dot products of bytes, four at a time, as PULP cores compute them."""

from __future__ import annotations

from rabbet.dialects.loop.expressions import index, variable
from rabbet.dialects.loop.ops import ForOp
from rabbet.lowering.loops_to_c.isa import Isa, at_lane, dot_products
from rabbet.lowering.loops_to_c.writer import Writer

LANES = 4


class Xpulp(Isa):
    headers = ("rabbet_xpulp.h",)
    vector_hint = ""

    def vector_loop(self, loop: ForOp, writer: Writer) -> bool:
        return super().vector_loop(loop, writer) or _packed_dots(loop, writer)


def _packed_dots(loop: ForOp, writer: Writer) -> bool:
    dots, count, name = dot_products(loop, writer.scope), loop.count.value or 0, loop.variable.data
    types = {tuple(writer.scope.arrays[element.array].type for element in dot) for dot in dots}
    if types != {("i32", "i8", "i8")} or count < LANES:
        return False
    packed = count - count % LANES
    with writer.block(f"for (int32_t {name} = 0; {name} < {packed}; {name} += {LANES})", loop):
        for total, *factors in dots:
            lhs, rhs = (writer.address(at_lane(each, loop, writer.scope, variable(name))) for each in factors)
            writer.line(f"{writer.text(total)} = dot4({lhs}, {rhs}, {writer.text(total)});")
    if packed < count:
        writer.loop(loop, index(packed))
    return True
