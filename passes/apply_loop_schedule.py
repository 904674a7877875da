"""Carries out each kernel's schedule."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from rabbet.dialects.loop.ops import KernelOp, kernels
from rabbet.dialects.loop.schedule import Step
from rabbet.dialects.npu.base import layer_name
from rabbet.errors import RabbetError
from rabbet.passes.loops import caching, ordering, running  # noqa: F401 (they register their steps)
from rabbet.passes.loops.editing import Illegal, apply_step, check, loops_in, writes


@dataclass(frozen=True)
class ApplyLoopSchedule(ModulePass):
    """Splits, reorders, fuses, caches, binds, unrolls and vectorises loops, if that keeps the result."""

    name = "apply-loop-schedule"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for kernel in kernels(op).values():
            if kernel.schedule is not None:
                for number, step in enumerate(kernel.schedule.data.steps):
                    _apply(kernel, number, step)
                running.tidy(kernel)
                kernel.schedule = kernel.family = None


def _apply(kernel: KernelOp, number: int, step: Step) -> None:
    try:
        loops = [loop for loop in loops_in(kernel, step.loop) if step.writing in (None, *writes(loop))]
        check(loops, "there is no such loop")
        for loop in loops:
            apply_step(step, loop)
        running.require_all_or_nothing_bound(kernel)
    except Illegal as reason:
        title = f"step {number} of the schedule of {kernel.title}, {step.__struct_config__.tag} {step.loop}"
        raise RabbetError(f"{title}, is illegal: {reason}", layer_name(kernel)) from None
