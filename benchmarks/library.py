"""What a program that embeds rabbet pays: for the import, in memory over many compiles, and in a sweep."""

import gc
import subprocess
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import rabbet
from benchmarks import workloads
from benchmarks.estimates import Outcome, outcome
from benchmarks.sections import Figures, Inputs, timed_table
from rabbet.tools.manual.markdown import table
from tests.support.random_graphs import random_graph

COMPILES, VARIANTS = 200, 40
TARGETS = "ethos-u55-128", "ethos-u65-256", "host", "ethos-u55-32", "gap9"


def import_seconds(names: str) -> float:
    code = (
        f"from time import process_time as now; start = now(); import rabbet; {names}; print(now() - start)"
    )
    return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5))


def resident_mb() -> float:
    gc.collect()
    return int(Path("/proc/self/status").read_text().partition("VmRSS:")[2].split()[0]) / 1024


def memory() -> dict[int, float]:
    """After some numbers of compiles, each of another random graph."""
    compiles = enumerate(islice(_builds(), COMPILES), 1)
    return {count: resident_mb() for count, _ in compiles if count % (COMPILES // 5) == 0}


def _builds() -> Iterator[rabbet.Compiled]:
    for seed, target in enumerate(cycle(TARGETS)):
        with suppress(rabbet.RabbetError):  # some graphs have an operator without a C kernel
            yield rabbet.compile(random_graph(seed), target)


def sweep() -> list[list[object]]:
    """Each variant is compiled in the budget that its sketch gives."""
    runs = []
    for model in map(workloads.variant, range(VARIANTS)):
        sketch = outcome(rabbet.sketch, model)
        runs.append(
            [sketch, *(outcome(f, model, sram=sketch.sram) for f in (rabbet.estimate, rabbet.compile))]
        )
    *guesses, built = (Outcome(*np.array(column).T) for column in zip(*runs, strict=True))
    rows = []
    for name, guess in zip(("`sketch`", "`estimate`", "`compile`"), (*guesses, built), strict=True):
        errors = abs(guess.cycles / built.cycles - 1)
        agreeing = (
            np.sign(np.subtract.outer(*[guess.cycles] * 2) * np.subtract.outer(*[built.cycles] * 2)) > 0
        )
        shares = np.median(errors), errors.max(), agreeing.sum() / (VARIANTS * (VARIANTS - 1))
        rows.append([name, f"{1000 * guess.seconds.mean():.0f} ms", *(f"{share:.0%}" for share in shares)])
    return rows


def figures(inputs: Inputs) -> Figures:
    held = memory()
    yield "memory", table(["Compiles", *map(str, held)], [["Resident, MB", *map(round, held.values())]])
    imports = {"`import rabbet`": "pass", "That, and the first use of `rabbet.compile`": "rabbet.compile"}
    rows = ([step, f"{1000 * import_seconds(code):.0f} ms"] for step, code in imports.items())
    yield "import", timed_table(["Step", "Time"], rows)
    titles = "Function", "A variant", "Median error of cycles", "Worst", "Pairs in the right order"
    yield "sweep", timed_table(titles, sweep())
