"""Small pieces of Verilog."""

from __future__ import annotations

from collections.abc import Iterable


def module(name: str, ports: Iterable[str], body: Iterable[str]) -> list[str]:
    """A port that starts with `//` is a comment on the ports after it."""
    *leading, last = ports
    listed = [f"  {port}{'' if port.startswith('//') else ','}" for port in leading]
    return [
        f"module {name} (",
        *listed,
        f"  {last}",
        ");",
        *(f"  {line}".rstrip() for line in body),
        "endmodule",
        "",
    ]


def comment(text: str) -> str:
    """Whatever a user's name holds, it stays on its line and in ASCII."""
    return f"// {text.encode('unicode_escape').decode()}"


def span(bits: int, lane: int = 0) -> str:
    return f"[{bits * (lane + 1) - 1}:{bits * lane}]"


def number(value: int, bits: int = 0) -> str:
    return f"{bits or max(1, value.bit_length())}'d{value}"


def one_of(choices: list[tuple[str, str]], bits: int) -> str:
    """The value whose condition holds. At most one does, or all that do agree."""
    if len(choices) < 2:
        return choices[0][1] if choices else number(0, bits)
    return "\n    | ".join(f"{{{bits}{{{condition}}}}} & {value}" for condition, value in choices)
