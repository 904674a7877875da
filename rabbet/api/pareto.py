"""The trade between SRAM and cycles."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from typing import Unpack

from xdsl.context import Context

from rabbet.api.compiling import compile
from rabbet.api.loading import Model, ModelOptions, TargetChoice, load
from rabbet.dialects.npu.signature import functions
from rabbet.errors import RabbetError
from rabbet.lowering.npu_to_ethosu import NpuToEthosu
from rabbet.passes.choose_schedule import ChooseSchedule
from rabbet.passes.scheduling.files import Schedule
from rabbet.passes.scheduling.graph import Graph
from rabbet.passes.scheduling.search import Search
from rabbet.targets.description import target_of

progress = logging.getLogger("rabbet.progress")


@dataclass(frozen=True)
class Point:
    """What `compile` gives with this schedule. Cycles are estimates."""

    sram: int
    cycles: int
    flash: int
    schedule: Schedule = field(repr=False)


def pareto(
    model: Model,
    target: TargetChoice = None,
    *,
    sram: int | None = None,
    allow_approximate: bool = False,
    **options: Unpack[ModelOptions],
) -> list[Point]:
    """Schedules from the smallest to the fastest within `sram`, each compiled in full."""
    module = load(model, target, sram, **options).module
    for stage in NpuToEthosu(allow_approximate=allow_approximate).passes(module):
        if isinstance(stage, ChooseSchedule):
            break
        stage.apply(Context(), module)
    else:
        raise RabbetError("the IR is past scheduling, so there is nothing left to trade")
    graph, points = Graph(functions(module)[0]), list[Point]()
    for trial in Search(graph, target_of(module)).front(target_of(module).sram):
        progress.info("compiling for %s bytes", f"{trial.sram:,}")
        graph.annotate(trial.plans, trial.sram)
        compiled = compile(module)
        assert compiled.schedule is not None
        points.append(Point(compiled.sram, compiled.cycles, compiled.flash, compiled.schedule))
    front = list[Point]()
    for point in sorted(points, key=lambda point: (point.sram, point.cycles)):
        if not front or point.cycles < front[-1].cycles:
            front.append(point)
    return front
