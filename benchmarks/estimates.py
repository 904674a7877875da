"""Compares `rabbet.estimate` with `rabbet.compile`."""

from pathlib import Path
from time import process_time

import rabbet
from benchmarks.sections import NINE, Figures, Inputs, timed_table

TARGET = "ethos-u55-128"


def row(model: Path) -> list[object]:
    start, estimate = process_time(), rabbet.estimate(model, TARGET)
    middle, compiled = process_time(), rabbet.compile(model, TARGET)
    cycles, end = compiled.cycles, process_time()
    times = f"{middle - start:.2f} s", f"{end - middle:.2f} s"
    return [model.stem, estimate.sram, compiled.sram, estimate.cycles, cycles, *times]


def figures(inputs: Inputs) -> Figures:
    models = inputs.models(*NINE[:3], "mobilenet_v2_224.tflite")
    row(models[0])  # pays for the imports
    titles = [
        f"{figure}, `{call}`" for figure in ("SRAM", "Cycles", "Time") for call in ("estimate", "compile")
    ]
    yield "table", timed_table(["Model", *titles], map(row, models))
