"""Plants one fault at a time in compiled models, and counts how often `--check` names the right kernel.

A fault that the simulator refuses, or that changes no output, is drawn again.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

import rabbet
from benchmarks.round_trip import builds
from benchmarks.sections import NINE, Figures, Inputs
from rabbet.api.builds import Build
from rabbet.tools.manual.markdown import table
from tests.support.faults import planted

FAULTS = 5
"""For each build."""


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
            yield "No layer", f"{fault.name} in {layer!r}: {result.unlocated}"
        elif (calls.get(found.operator), found.offset) == (fault.call, fault.moved):
            renamed = layer != found.comparison.name
            yield "The very kernel", f"{layer[-40:]!r} is called {found.comparison.name[-40:]!r}" * renamed
        elif layer == found.comparison.name:
            yield "A later kernel of its layer", ""
        else:
            yield "Another layer", f"{fault.name} at {fault.offset:#x} in {layer!r}, but found {found}"


def figures(inputs: Inputs) -> Figures:
    totals = Counter[str]()
    for mode in ("speed", "size"):
        for path, data in builds(inputs.models(*NINE[:3], "mcunet_vww.tflite"), "ethos-u55-128", mode):
            for verdict, details in islice(verdicts(path, data, totals.total()), FAULTS):
                totals[verdict] += 1
                if details:
                    print(f"{path.name}, {mode}: {verdict}: {details}", flush=True)
    yield "verdicts", table(["The check names", "Faults"], totals.most_common())
