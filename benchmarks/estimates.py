"""Compares `rabbet.estimate` with `rabbet.compile`, as rows for docs/library.md.

python -m benchmarks.estimates MODEL...
"""

import sys
from pathlib import Path
from time import process_time

import rabbet

TARGET = "ethos-u55-128"


def row(model: Path) -> str:
    start, estimate = process_time(), rabbet.estimate(model, TARGET)
    middle, compiled = process_time(), rabbet.compile(model, TARGET)
    cycles, end = compiled.cycles, process_time()
    figures = (f"{number:,}" for number in (estimate.sram, compiled.sram, estimate.cycles, cycles))
    return f"| {model.stem} | {' | '.join(figures)} | {middle - start:.2f} s | {end - middle:.2f} s |"


if __name__ == "__main__":
    models = list(map(Path, sys.argv[1:]))
    row(models[0])  # pays for the imports
    print(*map(row, models), sep="\n")
