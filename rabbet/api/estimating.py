"""What a model would take, without building it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, Unpack

from rabbet.api.loading import Model, ModelOptions, TargetChoice, load
from rabbet.api.pipelines import ready_to_schedule
from rabbet.api.sizes import Size
from rabbet.errors import refusing
from rabbet.passes.cascade.choose_schedule import ChooseSchedule
from rabbet.targets.description import target_of


@dataclass(frozen=True)
class Estimate:
    """Close to the members of `Compiled` with these names."""

    sram: int
    cycles: int
    milliseconds: float
    cpu_layers: list[str]
    """The names of the layers that `cycles` leaves out."""


@refusing()
def estimate(
    model: Model,
    target: TargetChoice = None,
    *,
    sram: Size | None = None,
    optimize: Literal["speed", "memory"] = "speed",
    max_cycles: int | None = None,
    allow_approximate: bool = False,
    **options: Unpack[ModelOptions],
) -> Estimate:
    """Searches for a schedule as `compile` does for an Ethos-U, but packs no weights and emits nothing."""
    module = load(model, target, sram, **options).module
    graph, chip = ready_to_schedule(module, optimize, allow_approximate), target_of(module)
    trial = ChooseSchedule(optimize, max_cycles).choose(graph, chip)
    on_cpu = [graph.result(index).name for index, layer in enumerate(graph.layers) if layer.on_cpu]
    return Estimate(trial.used, round(trial.cycles), trial.cycles / chip.clock_mhz / 1000, on_cpu)
