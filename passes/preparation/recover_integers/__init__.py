"""Finds the integer arithmetic in a model that stores whole numbers as floats, as Deeploy's do."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from rabbet.dialects.npu.recipe import EndType
from rabbet.dialects.npu.signature import functions
from rabbet.passes.preparation.recover_integers.fusion import RequantizeInProducer
from rabbet.passes.preparation.recover_integers.propagation import Propagation
from rabbet.passes.rewriting import apply_patterns


@dataclass(frozen=True)
class RecoverIntegers(ModulePass):
    """Computes in the narrowest exact integers whatever follows from whole numbers, starting at the inputs.

    Each requantisation then becomes the output stage of the operator before it, so sums are never stored.
    """

    name = "recover-integers"
    input: EndType | None = None

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            Propagation(function).run(self.input)
        apply_patterns(op, backwards=True, repeat=False)
        apply_patterns(op, RequantizeInProducer(), repeat=False)
