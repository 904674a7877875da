"""Simplifies `npu` operators without changing a bit of any result."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from rabbet.passes.npu.canonicalize_npu import folding, movement
from rabbet.passes.rewriting import apply_patterns


@dataclass(frozen=True)
class CanonicalizeNpu(ModulePass):
    """Folds constants, padding and clamps, merges data movement, and drops what is unused."""

    name = "canonicalize-npu"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        apply_patterns(op, *folding.PATTERNS, *movement.PATTERNS)
