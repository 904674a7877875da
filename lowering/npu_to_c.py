"""The whole pipeline for a target that runs C. It schedules and allocates as the one for an Ethos-U does."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from rabbet.dialects.loop.ops import kernels
from rabbet.lowering.mem_to_loops import MemToLoops
from rabbet.lowering.npu_to_ethosu import NpuToEthosu
from rabbet.passes.apply_loop_schedule import ApplyLoopSchedule
from rabbet.passes.choose_loop_schedule import ChooseLoopSchedule
from rabbet.passes.legalize_c import FormCLayers, LegalizeC
from rabbet.targets.description import load_target, target_of

LOOP_PASSES = (MemToLoops(), ChooseLoopSchedule(), ApplyLoopSchedule())
_INSTEAD: dict[str, ModulePass | None] = {
    "legalize-ethosu": LegalizeC(),
    "form-layers": FormCLayers(),
    **dict.fromkeys(
        ["recast-layers", "mem-to-ethosu", "insert-waits", "ethosu-to-registers", "drop-repeated-writes"]
    ),
}
"""What a processor runs in place of the passes that know an Ethos-U."""


@dataclass(frozen=True)
class NpuToC(NpuToEthosu):
    """Runs every pass from `npu` operators to scheduled loops, or those that the module still needs."""

    name = "npu-to-c"

    def passes(self, module: ModuleOp) -> list[ModulePass]:
        if kernels(module):
            return list(LOOP_PASSES)
        stages = super().passes(module)
        if not (load_target(self.target) if self.target else target_of(module)).accelerator:
            stages = [own for stage in stages if (own := _INSTEAD.get(stage.name, stage))]
        return [*stages, *LOOP_PASSES]
