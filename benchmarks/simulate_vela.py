"""Runs Vela's output for every model on the simulator, and compares it with reference kernels.

    python -m benchmarks.simulate_vela MODEL.tflite... [--target NAME]... [--mode NAME]...

A model with a pooling is also tried cut before its last one. Prints the cases that are not bit-exact,
then a count of each outcome and the slowest simulations.
"""

from __future__ import annotations

import argparse
import time
from collections import Counter
from pathlib import Path

from rabbet.errors import RabbetError
from rabbet.sim.check import check_tflite
from rabbet.sim.program import Program
from rabbet.sim.samples import sample_runs
from tests.support.streams import VARIANTS
from tests.support.vela import before_final_pooling, compile_all

MODES = {
    "performance": ["--optimise", "Performance"],
    "size": ["--optimise", "Size"],
    "legacy": ["--debug-force-legacy-core"],
}


def simulate(compiled: bytes, original: bytes, count: int) -> tuple[str, str, tuple[float, float]]:
    """The outcome, its details, and the CPU seconds of the first inference and of a further one."""
    started = time.process_time()
    try:
        program = Program(compiled)
        runs = sample_runs(program.inputs, count)
        program.run(runs[0])
        cold = time.process_time()
        program.run(runs[0])
        seconds = cold - started, time.process_time() - cold
        program.reset()
        checks = check_tflite(program, original, runs)
    except RabbetError as error:
        return "refused", str(error), (0, 0)
    if not program.partitions:
        return "left to the CPU", "", seconds
    details = [
        f"{entry.differing} of {entry.elements} by up to {entry.largest:g} from {entry.reference}"
        for entry in checks
        if not entry.passed
    ]
    return "differs" if details else "bit-exact", "; ".join(details), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--target", action="append", choices=VARIANTS)
    parser.add_argument("--mode", action="append", choices=MODES)
    parser.add_argument("--runs", type=int, default=2)
    arguments = parser.parse_args()
    models = {path.stem: path.read_bytes() for path in arguments.models}
    models |= {f"{name} (cut)": cut for name, data in models.items() if (cut := before_final_pooling(data))}
    outcomes, timings = Counter[str](), []
    for target in arguments.target or VARIANTS:
        for mode in arguments.mode or MODES:
            builds = compile_all(list(models.values()), target, *MODES[mode])
            for (name, original), compiled in zip(models.items(), builds, strict=True):
                outcome, details, seconds = simulate(compiled, original, arguments.runs)
                outcomes[outcome] += 1
                timings.append((seconds, f"{name}, {target}, {mode}"))
                if outcome != "bit-exact":
                    print(f"{name}, {target}, {mode}: {outcome} {details}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()))
    for (cold, further), case in sorted(timings, reverse=True)[:3]:
        print(f"{case}: {cold:.2f} s cold, {further:.2f} s for a further input")


if __name__ == "__main__":
    main()
