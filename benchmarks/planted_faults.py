"""Plants one fault at a time in compiled models, and counts how often `--check` names the right kernel.

    python -m benchmarks.planted_faults MODEL... [--faults N] [--target NAME] [--mode NAME]...

A fault that the simulator refuses, or that changes no output, is drawn again.
"""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

import rabbet
from benchmarks.round_trip import OURS, builds
from benchmarks.simulate_vela import MODES
from rabbet.api.builds import Build
from tests.support.faults import planted


def verdicts(path: Path, data: bytes, seed: int) -> Iterator[tuple[str, str]]:
    layers = {(step.call, step.offset): step.layer for step in Build(data, model=path).trace.steps}
    calls = {part.operator: call for call, part in enumerate(Build(data).program.partitions)}
    for fault in islice(planted(data, np.random.default_rng(seed)), 200):
        try:
            result = rabbet.run(fault.data, check=path, runs=2)
        except rabbet.RabbetError:
            continue
        if result.passed:
            continue
        layer, found = layers[fault.call, fault.offset], result.first_difference
        if found is None:
            yield "none named", f"{fault.name} in {layer!r}: {result.unlocated}"
        elif (calls.get(found.operator), found.offset) == (fault.call, fault.moved):
            renamed = layer != found.comparison.name
            yield "the kernel", f"{layer[-40:]!r} is called {found.comparison.name[-40:]!r}" * renamed
        elif layer == found.comparison.name:
            yield "a later kernel of its layer", ""
        else:
            yield "another layer", f"{fault.name} at {fault.offset:#x} in {layer!r}, but found {found}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--faults", type=int, default=8, help="for each build")
    parser.add_argument("--target", default="ethos-u55-128")
    parser.add_argument("--mode", action="append", choices=[*OURS, *MODES])
    arguments = parser.parse_args()
    totals = Counter[str]()
    for mode in arguments.mode or ["speed", "memory", "size"]:
        for path, data in builds(arguments.models, arguments.target, mode):
            for verdict, details in islice(verdicts(path, data, totals.total()), arguments.faults):
                totals[verdict] += 1
                if details:
                    print(f"{path.name}, {mode}: {verdict}: {details}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in totals.most_common()))


if __name__ == "__main__":
    main()
