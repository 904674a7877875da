"""The text of expressions. The IR spells them in a subset of Python, and C differs only in details."""

from __future__ import annotations

import ast

import numpy as np

from rabbet.dialects.loop.expressions import (
    ARITIES,
    Apply,
    Expr,
    Index,
    Load,
    Real,
    all_of,
    apply,
    expression,
    load,
    variable,
)

_OPERATORS: dict[type[ast.AST], tuple[str, int]] = {
    ast.And: ("and", 1),
    ast.Lt: ("<", 2),
    ast.LtE: ("<=", 2),
    ast.Eq: ("==", 2),
    ast.NotEq: ("!=", 2),
    ast.BitAnd: ("&", 3),
    ast.LShift: ("<<", 3),
    ast.RShift: (">>", 3),
    ast.Add: ("+", 4),
    ast.Sub: ("-", 4),
    ast.Mult: ("*", 5),
    ast.Div: ("/", 5),
    ast.FloorDiv: ("//", 5),
    ast.Mod: ("%", 5),
}
BINDING = dict(_OPERATORS.values())
"""How tightly each infix operator binds."""
BITWISE, SUM, PRODUCT, TIGHTEST = 3, 4, 5, 6

Spelled = tuple[str, int]
"""Text, and how tightly its outermost operator binds."""


class Speller:
    """Subclasses override what their language spells differently."""

    def text(self, expr: Expr, binding: int = 0) -> str:
        """In parentheses if it binds less tightly than `binding`."""
        match expr:
            case Index():
                spelled, own = self.sum(expr)
            case Real(value):
                spelled, own = self.real(value), TIGHTEST
            case Load():
                spelled, own = self.element(expr), TIGHTEST
            case Apply(function, (left, right)) if function in BINDING:
                spelled, own = self.infix(function, left, right)
            case _:
                assert isinstance(expr, Apply)
                spelled, own = self.call(expr)
        return f"({spelled})" if own < binding else spelled

    def sum(self, expr: Index) -> Spelled:
        if not expr.terms:
            return str(expr.constant), TIGHTEST
        pieces = []
        for atom, factor in expr.terms:
            inner = atom if isinstance(atom, str) else self.text(atom, PRODUCT if factor > 0 else TIGHTEST)
            pieces.append(("+ " if factor > 0 else "- ") + inner + f" * {abs(factor)}" * (abs(factor) != 1))
        if expr.constant:
            term = f"{'+' if expr.constant > 0 else '-'} {abs(expr.constant)}"
            pieces.insert(len(pieces) if expr.terms[0][1] > 0 else 0, term)
        spelled = " ".join(pieces)
        spelled = spelled[2:] if spelled[0] == "+" else "-" + spelled[2:]
        return spelled, TIGHTEST if spelled.isidentifier() else PRODUCT if len(pieces) == 1 else SUM

    def real(self, value: float) -> str:
        return str(np.float32(value)).replace("inf", "1e999")

    def element(self, expr: Load) -> str:
        return f"{expr.array}[{', '.join(map(self.text, expr.indices))}]"

    def infix(self, operator: str, left: Expr, right: Expr) -> Spelled:
        # The languages rank bitwise operators differently, so those always get parentheses.
        own = BINDING[operator]
        first, second = (own, own + 1) if own >= SUM else (own, own) if operator == "and" else (SUM, SUM)
        if own == BITWISE:
            first = second = TIGHTEST
        return f"{self.text(left, first)} {self.operator(operator)} {self.text(right, second)}", own

    def operator(self, operator: str) -> str:
        return operator

    def call(self, expr: Apply) -> Spelled:
        return f"{expr.function}({', '.join(map(self.text, expr.arguments))})", TIGHTEST


def parse(text: str) -> Expr:
    """Raises ValueError for anything that `Speller` would not write."""
    try:
        return _converted(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ZeroDivisionError) as error:
        raise ValueError(f"{text!r} is no expression") from error


def _converted(node: ast.expr) -> Expr:
    match node:
        case ast.Constant(int() | float() as value):
            return expression(value)
        case ast.Name(name):
            return variable(name)
        case ast.Subscript(ast.Name(array), at):
            return load(array, *map(_converted, at.elts if isinstance(at, ast.Tuple) else [at]))
        case ast.UnaryOp(ast.USub(), operand):
            return -_converted(operand)
        case ast.BoolOp(ast.And(), conditions):
            return all_of(map(_converted, conditions))
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in _OPERATORS:
            return apply(_OPERATORS[type(op)][0], _converted(left), _converted(right))
        case ast.Call(ast.Name(function), arguments, []) if ARITIES.get(function) == len(arguments):
            return apply(function, *map(_converted, arguments))
    raise ValueError(f"{ast.unparse(node)!r} is no expression")
