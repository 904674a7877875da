"""The body of a vector loop, for four iterations at once in Helium's 32-bit lanes."""

from __future__ import annotations

from rabbet.dialects.loop.expressions import Apply, Expr, Index, Load, loads, variables
from rabbet.dialects.loop.ops import ArrayOp, ForOp, StoreOp
from rabbet.lowering.loops_to_c.writer import Writer

LANES = 4
_VECTORS = {"i32": ("int32x4_t", "s32"), "f32": ("float32x4_t", "f32")}
_WIDTHS = {"i8": "b", "u8": "b", "i16": "h", "u16": "h", "i32": "w", "f32": "w"}
_WITH_SCALAR = {"+": "vaddq", "-": "vsubq", "*": "vmulq", "mul_high": "vqrdmulhq"}
"""These also take a scalar as their second operand."""
_PLAIN = {"abs": "vabsq", "neg": "vnegq", "&": "vandq", "<<": "vshlq"}
_COMPARISONS = {"<": "vcmpltq", "<=": "vcmpleq", "==": "vcmpeqq", "!=": "vcmpneq"}


class Unsupported(Exception):
    """The loop stays scalar."""


class Lanes:
    def __init__(self, loop: ForOp, writer: Writer) -> None:
        self.loop, self.name = loop, loop.variable.data
        self.writer = Writer(writer.isa, writer.cores)
        self.scope = self.writer.scope = writer.scope.inside(loop)
        self.vectors: set[str] = set()
        """The loop's own variables, which hold a value for each lane."""

    def lines(self) -> list[str]:
        found = []
        for op in self.loop.body.ops:
            if isinstance(op, ArrayOp) and op.array.size == 1 and op.array.type in _VECTORS:
                self.scope.declare(op)
                self.vectors.add(op.array.name)
                found.append(f"{_VECTORS[op.array.type][0]} {op.array.name};")
            elif isinstance(op, StoreOp):
                found.append(self._store(op.element, op.value))
            else:
                raise Unsupported
        return found

    def _varies(self, expr: Expr) -> bool:
        return self.name in variables(expr) or any(element.array in self.vectors for element in loads(expr))

    def _access(self, element: Load) -> tuple[str, str, str]:
        """The letter for the width in memory, the type of the lanes, and the address of the first."""
        type = self.scope.arrays[element.array].type
        if type not in _WIDTHS or self.scope.offset(element).step(self.name) != 1 or loads(element)[1:]:
            raise Unsupported
        return _WIDTHS[type], {"i": "s32", "u": "u32", "f": "f32"}[type[0]], self.writer.address(element)

    def _store(self, element: Load, value: Expr) -> str:
        vector = self._vector(value, self.scope.type(element))
        if element.array in self.vectors:
            return f"{element.array} = {vector};"
        width, lane, address = self._access(element)
        vector = f"vreinterpretq_u32_s32({vector})" if lane == "u32" else vector
        return f"vstr{width}q_{lane}({address}, {vector});"

    def _vector(self, expr: Expr, type: str) -> str:
        if type not in _VECTORS or (self.scope.type(expr) != type and not isinstance(expr, Index)):
            raise Unsupported
        if not self._varies(expr):
            return f"vdupq_n_{_VECTORS[type][1]}({self.writer.text(expr)})"
        if isinstance(expr, Apply):
            return self._function(expr, type)
        if not isinstance(expr, Load):
            raise Unsupported
        if expr.array in self.vectors:
            return expr.array
        width, lane, address = self._access(expr)
        loaded = f"vldr{width}q_{lane}({address})"
        return f"vreinterpretq_s32_u32({loaded})" if lane == "u32" else loaded

    def _function(self, expr: Apply, type: str) -> str:
        function, lane = expr.function, _VECTORS[type][1]
        first, *others = expr.arguments
        if function == "f32" and self.scope.type(first) == "i32":
            return f"vcvtq_f32_s32({self._vector(first, 'i32')})"
        if function == "select" and isinstance(first, Apply) and first.function in _COMPARISONS:
            compared = max(map(self.scope.type, first.arguments), key=lambda own: own != "i32")
            sides = ", ".join(self._vector(side, compared) for side in first.arguments)
            mask = f"{_COMPARISONS[first.function]}_{_VECTORS[compared][1]}({sides})"
            return f"vpselq_{lane}({', '.join(self._vector(other, type) for other in others)}, {mask})"
        vector = self._vector(first, type)
        if others and not self._varies(others[0]) and self.scope.type(others[0]) in (type, "i32"):
            scalar = self.writer.text(others[0])
            if function in _WITH_SCALAR:
                return f"{_WITH_SCALAR[function]}_n_{lane}({vector}, {scalar})"
            if isinstance(others[0], Index) and 0 < (others[0].value or 0) < 32:
                if function in (">>", "round_shift"):
                    return f"v{'r' * (function != '>>')}shrq_n_s32({vector}, {scalar})"
                if function == "round_shift_away":
                    return f"vrshrq_n_s32(toward_minus_one({vector}), {scalar})"
        operands = ", ".join([vector, *(self._vector(other, type) for other in others)])
        if function in _WITH_SCALAR or function in _PLAIN:
            return f"{(_WITH_SCALAR | _PLAIN)[function]}_{lane}({operands})"
        if function in ("min", "max") and type == "i32":
            return f"v{function}q_s32({operands})"
        if function in ("min", "max", "round_shift", "round_shift_away"):
            return f"{function}_{lane}x4({operands})"
        raise Unsupported
