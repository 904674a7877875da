"""The CPU time and peak memory of whole processes, beside Vela's in the same run.

    python -m benchmarks.compile_time MODEL...

Then the time of the library for ever deeper chains of layers, and the steps back in a sweep of budgets.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import rabbet
from tests.support.networks import chain

TARGET, REPEATS = "ethos-u55-128", 3
BIN = Path(sys.executable).parent


def usage(*command):
    """The least CPU seconds of a few runs, and the peak in MB."""
    runs = []
    for _ in range(REPEATS):
        _, status, used = os.wait4(
            subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).pid, 0
        )
        assert status == 0, command
        runs.append((used.ru_utime + used.ru_stime, used.ru_maxrss / 1024))
    return min(runs)


def beside_vela(models):
    print(
        "| Model | Vela, s | Default | A tight budget | `--optimize memory` | Peak MB |\n|---|" + "--:|" * 5
    )
    with tempfile.TemporaryDirectory() as folder:
        for model in models:
            vela, _ = usage(BIN / "vela", model, "--accelerator-config", TARGET, "--output-dir", folder)
            ours = [BIN / "rabbet", "compile", model, "--target", TARGET, "-o", Path(folder, "out.tflite")]
            tight = str(rabbet.compile(model, TARGET, optimize="memory").sram * 3 // 2)
            runs = [usage(*ours, *options) for options in ([], ["--sram", tight], ["--optimize", "memory"])]
            ratios = " | ".join(f"{seconds / vela:.1f}x" for seconds, _ in runs)
            print(
                f"| {model.stem} | {vela:.2f} | {ratios} | {max(peak for _, peak in runs):.0f} |", flush=True
            )


def by_depth():
    print("\n| Layers | Default, ms a layer | A tight budget, ms a layer |\n|--:|--:|--:|")
    for layers in (10, 100, 1000):
        model, times = chain(layers, activation="RELU6"), []  # unclamped, the scales would overflow
        for sram in (None, 8000):
            start = time.process_time()
            rabbet.compile(model, TARGET, sram=sram)
            times.append(1000 * (time.process_time() - start) / layers)
        print(f"| {layers:,} | {times[0]:.1f} | {times[1]:.1f} |", flush=True)


def by_budget(models):
    print("\n| Model | Budgets | Slower than a smaller one | By at most |\n|---|--:|--:|--:|")
    for model in models:
        ends = (rabbet.compile(model, TARGET, optimize=goal).sram for goal in ("memory", "speed"))
        budgets = np.geomspace(*ends, 12).astype(int) + 1
        cycles = np.array([rabbet.compile(model, TARGET, sram=int(budget)).cycles for budget in budgets])
        loss = cycles / np.minimum.accumulate(cycles) - 1
        print(f"| {model.stem} | {len(budgets)} | {np.count_nonzero(loss)} | {loss.max():.1%} |", flush=True)


if __name__ == "__main__":
    paths = list(map(Path, sys.argv[1:]))
    beside_vela(paths)
    by_depth()
    by_budget(paths)
