"""The CPU time and peak memory of whole processes, beside Vela's in the same run.

Then the time of the library for ever deeper chains of layers, and the steps back in a sweep of budgets.
"""

import tempfile
import time
from pathlib import Path

import numpy as np

import rabbet
from benchmarks.sections import NINE, Figures, Inputs, timed_table, usage
from rabbet.tools.manual.markdown import table
from tests.support.networks import chain

TARGET, U65 = "ethos-u55-128", "ethos-u65-256"


def beside_vela(model):
    with tempfile.TemporaryDirectory() as folder:

        def theirs(target):
            return usage("vela", model, "--accelerator-config", target, "--output-dir", folder).seconds

        def ours(target, *options):
            return usage(
                "rabbet", "compile", model, "--target", target, "-o", Path(folder, "x.tflite"), *options
            )

        vela, tight = theirs(TARGET), rabbet.compile(model, TARGET, optimize="memory").sram * 3 // 2
        runs = [ours(TARGET, *options) for options in ([], ["--sram", tight], ["--optimize", "memory"])]
        ratios = [*(run.seconds / vela for run in runs), ours(U65).seconds / theirs(U65)]
    peak = round(max(run.peak_mb for run in runs))
    return model.stem, f"{vela:.2f}", *(f"{ratio:.1f}x" for ratio in ratios), peak


def by_depth(layers):
    model, times = chain(layers, activation="RELU6"), []  # unclamped, the scales would overflow
    for sram in (None, 8000):
        start = time.process_time()
        rabbet.compile(model, TARGET, sram=sram)
        times.append(f"{1000 * (time.process_time() - start) / layers:.1f}")
    return layers, *times


def by_budget(model):
    ends = (rabbet.compile(model, TARGET, optimize=goal).sram for goal in ("memory", "speed"))
    budgets = np.geomspace(*ends, 12).astype(int) + 1
    cycles = np.array([rabbet.compile(model, TARGET, sram=int(budget)).cycles for budget in budgets])
    loss = cycles / np.minimum.accumulate(cycles) - 1
    return model.stem, len(budgets), np.count_nonzero(loss), f"{loss.max():.1%}"


def figures(inputs: Inputs) -> Figures:
    models = inputs.models(*NINE)
    titles = [
        "Model",
        "Vela, s",
        "Default",
        "A tight budget",
        "`--optimize memory`",
        "U65, in 384 KiB",
        "Peak MB",
    ]
    yield "processes", timed_table(titles, map(beside_vela, models))
    titles = ["Layers", "Default, ms a layer", "A tight budget, ms a layer"]
    yield "depth", table(titles, map(by_depth, (10, 100, 1000)))
    titles = ["Model", "Budgets", "Slower than a smaller one", "By at most"]
    yield "budgets", table(titles, map(by_budget, models))
