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
from rabbet.targets.ethosu.codec import remembering_streams

progress = logging.getLogger("rabbet.progress")


@dataclass(frozen=True)
class Point:
    """What `compile` gives with this schedule. Cycles are estimates."""

    sram: int
    cycles: int
    flash: int
    schedule: Schedule = field(repr=False)


@refusing()
@remembering_streams()
def pareto(
    model: Model,
    target: TargetChoice = None,
    *,
    sram: int | None = None,
    allow_approximate: bool = False,
    **options: Unpack[ModelOptions],
) -> list[Point]:
    """Schedules from the smallest to the fastest within `sram`, each compiled in full."""
    loaded = load(model, target, sram, **options).module
    chip, points, searched = target_of(loaded), list[Point](), []
    # Rewrites may turn the maps one way for memory and another for speed, and each has its own front.
    for goal in ("memory", "speed"):
        graph = ready_to_schedule(module := loaded.clone(), goal, allow_approximate)
        if (shapes := [tensor.shape for tensor in graph.tensors]) in searched:
            continue
        searched.append(shapes)
        for trial in Search(graph, chip).front():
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
