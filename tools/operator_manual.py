"""Writes the tables of docs/operators.md from the limits and the rewrite rules themselves.

python -m rabbet.tools.operator_manual docs/operators.md
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable
from pathlib import Path

from rabbet.dialects.npu.base import NpuOp
from rabbet.dialects.registry import classes_in
from rabbet.passes.npu.legalize_ethosu import APPROXIMATE_RULES, EXACT_RULES
from rabbet.passes.npu.legalize_ethosu.decompose import Rule
from rabbet.targets.ethosu.limits import KERNEL_LIMITS, Limit
from rabbet.targets.ethosu.preconditions import PRECONDITIONS


def updated(page: str) -> str:
    """The page with a fresh table between each `<!-- name -->` and the `<!-- end -->` after it."""
    tables = {
        "preconditions": _limits(PRECONDITIONS),
        "kernel limits": _limits(KERNEL_LIMITS),
        "exact rules": _rules(EXACT_RULES),
        "approximate rules": _rules(APPROXIMATE_RULES),
    }
    section = re.compile(r"<!-- ([a-z ]+) -->\n.*?<!-- end -->", re.DOTALL)
    return section.sub(lambda found: f"<!-- {found[1]} -->\n{tables[found[1]]}\n<!-- end -->", page)


def _limits(limits: Iterable[Limit]) -> str:
    return _table("Limit", ((limit.operators, limit.rule) for limit in limits))


def _rules(rules: Iterable[Rule]) -> str:
    return _table("Rewrite", ((rule.operators, str(rule.rewrite.__doc__).split("\n")[0]) for rule in rules))


def _table(heading: str, rows: Iterable[tuple[tuple[type[NpuOp], ...], str]]) -> str:
    lines = [f"| Operators | {heading} |", "|---|---|"]
    for operators, text in rows:
        escaped = text.replace("|", r"\|")
        lines.append(f"| {_names(operators)} | {escaped} |")
    return "\n".join(lines)


def _names(operators: tuple[type[NpuOp], ...]) -> str:
    if NpuOp in operators:
        return "all"
    members = (op for op in classes_in("rabbet.dialects.npu", NpuOp) if issubclass(op, operators))
    return ", ".join(sorted(f"`{op.name.removeprefix('npu.')}`" for op in members))


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(updated(path.read_text("utf-8")), "utf-8")
