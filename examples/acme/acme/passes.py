"""A pass, for firmware that wants only the most likely class."""

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from rabbet.dialects.npu.reductions import SoftmaxOp
from rabbet.dialects.npu.signature import functions
from rabbet.passes.preparation.ports import returned, set_results


@dataclass(frozen=True)
class DropSoftmax(ModulePass):
    """Gives logits in place of probabilities, since the largest is in the same place."""

    name = "acme-drop-softmax"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for main in functions(op):
            set_results(
                main, [x.owner.input if isinstance(x.owner, SoftmaxOp) else x for x in returned(main)]
            )
