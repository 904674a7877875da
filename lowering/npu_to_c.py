"""The whole pipeline for a target that runs C. It schedules and allocates as the one for an Ethos-U does."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from rabbet.dialects.cascade.ops import LayerOp
from rabbet.dialects.loop.ops import kernels
from rabbet.lowering.mem_to_loops import MemToLoops
from rabbet.lowering.npu_to_ethosu import NpuToEthosu, Stage, found_in
from rabbet.passes.cascade.form_c_layers import FormCLayers
from rabbet.passes.loop.apply_loop_schedule import ApplyLoopSchedule
from rabbet.passes.loop.choose_loop_schedule import ChooseLoopSchedule
from rabbet.passes.npu.legalize_c import LegalizeC


@dataclass(frozen=True)
class NpuToC(NpuToEthosu):
    """Runs every pass from `npu` operators to scheduled loops, or those that the module still needs."""

    name = "npu-to-c"

    def to_layers(self, module: ModuleOp) -> list[Stage]:
        if self.chip(module).accelerator:
            return super().to_layers(module)
        return [(LegalizeC(), False), (FormCLayers(), bool(found_in(module, LayerOp)))]

    def from_tiles(self, module: ModuleOp) -> list[Stage]:
        """Beside an Ethos-U, only the layers on the CPU become loops."""
        return [
            *(super().from_tiles(module) if self.chip(module).accelerator else []),
            (MemToLoops(), bool(kernels(module))),
            (ChooseLoopSchedule(), False),
            (ApplyLoopSchedule(), False),
        ]
