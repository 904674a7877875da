"""The trade between SRAM and cycles."""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from typing import Unpack

from rabbet.api.compiling import compile
from rabbet.api.loading import Model, ModelOptions, TargetChoice, load
from rabbet.api.pipelines import ready_to_schedule
from rabbet.errors import refusing
from rabbet.passes.scheduling.files import Schedule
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


@refusing()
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
    graph, points = ready_to_schedule(module, "speed", allow_approximate), list[Point]()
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
