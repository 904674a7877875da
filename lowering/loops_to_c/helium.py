"""Vector loops as Helium intrinsics: copies, dot products, and arithmetic in four 32-bit lanes."""

from __future__ import annotations

from rabbet.dialects.loop.expressions import Index, Load, index, variable
from rabbet.dialects.loop.ops import ForOp
from rabbet.lowering.loops_to_c.helium_lanes import LANES, Lanes, Unsupported
from rabbet.lowering.loops_to_c.isa import Dot, Isa, Run, at_lane, byte_run, dot_products
from rabbet.lowering.loops_to_c.writer import Writer

BYTES = 16
MOST_STRAIGHT = 4
"""Up to this many vectors are handled without a loop."""


class Helium(Isa):
    headers = ("rabbet_helium.h",)
    vector_hint = ""

    def vector_loop(self, loop: ForOp, writer: Writer) -> bool:
        if run := byte_run(loop, writer.scope):
            return _copy(run, writer) or super().vector_loop(loop, writer)
        dots = dot_products(loop, writer.scope)
        return (bool(dots) and _dots(dots, loop, writer)) or _lanes(loop, writer)


def _copy(run: Run, writer: Writer) -> bool:
    """Short runs of whole vectors, for which calling the library would cost more than the work."""
    size = run.size.value
    if size is None or size < 8 or size > 16 * BYTES:
        return False
    # A last piece overlaps the one before. Eight bytes are the low halves of eight lanes.
    step, lanes = (BYTES, "u8") if size >= BYTES else (8, "u16")
    for at in sorted({*range(0, size - step, step), size - step}):
        if isinstance(run.source, Load):
            value = f"vldrbq_{lanes}((const uint8_t *){writer.address(run.source)} + {at})"
        else:
            value = f"vdupq_n_{lanes}({run.source.constant % 256})"
        writer.line(f"vstrbq_{lanes}((uint8_t *){writer.address(run.target)} + {at}, {value});")
    return True


def _dots(dots: list[Dot], loop: ForOp, writer: Writer) -> bool:
    arrays, count = writer.scope.arrays, loop.count.value
    types = {arrays[element.array].type for dot in dots for element in dot[1:]}
    if count is None or not types <= {"i8", "u8", "i16"}:
        return False
    are_bytes = types == {"i8"} and all(arrays[dot.total.array].type == "i32" for dot in dots)
    lanes = BYTES if are_bytes else BYTES // 2
    whole, left = divmod(count, lanes)
    name = loop.variable.data
    if whole > MOST_STRAIGHT:
        with writer.block(f"for (int32_t {name} = 0; {name} < {whole * lanes}; {name} += {lanes})", loop):
            _dot_step(dots, loop, writer, variable(name), lanes, lanes)
    else:
        for at in range(whole):
            with writer.block(""):
                _dot_step(dots, loop, writer, index(at * lanes), lanes, lanes)
    if left:
        with writer.block(""):
            _dot_step(dots, loop, writer, index(whole * lanes), 8 if left <= 8 else lanes, left)
    return True


def _dot_step(dots: list[Dot], loop: ForOp, writer: Writer, at: Index, lanes: int, used: int) -> None:
    """Adds `used` products to each total. Lanes beyond those are not read, and count as zero."""
    lane, names = f"s{8 * BYTES // lanes}", dict[Load, str]()
    masked, mask = ("_z", f", 0x{(1 << used * BYTES // lanes) - 1:04x}") if used < lanes else ("", "")

    def loaded(element: Load) -> str:
        if element not in names:
            type, address = (
                writer.scope.arrays[element.array].type,
                writer.address(at_lane(element, loop, writer.scope, at)),
            )
            value = f"vldr{'bh'[type == 'i16']}q{masked}_{'u16' if type == 'u8' else lane}({address}{mask})"
            value = f"vreinterpretq_s16_u16({value})" if type == "u8" else value
            names[element] = f"v{len(names)}"
            writer.line(f"int{lane[1:]}x{lanes}_t {names[element]} = {value};")
        return names[element]

    for total, lhs, rhs in dots:
        function = "vmlaldavaq" if writer.scope.arrays[total.array].type == "i64" else "vmladavaq"
        writer.line(
            f"{writer.text(total)} = {function}_{lane}({writer.text(total)}, {loaded(lhs)}, {loaded(rhs)});"
        )


def _lanes(loop: ForOp, writer: Writer) -> bool:
    name, count = loop.variable.data, loop.count
    if writer.scope.range(count)[1] < LANES:
        return False
    try:
        lines = Lanes(loop, writer).lines()
    except Unsupported:
        return False
    whole = index(count // LANES * LANES)
    with writer.block(f"for (int32_t {name} = 0; {name} < {writer.text(whole)}; {name} += {LANES})", loop):
        for line in lines:
            writer.line(line)
    if whole != count:
        writer.loop(loop, whole)
    return True
