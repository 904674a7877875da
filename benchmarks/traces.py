"""Times the analysis of long traces, and the simulator."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from msgspec.structs import replace

import rabbet
from benchmarks.sections import Figures, Inputs, timed_table, usage
from rabbet.sim.program import Program
from rabbet.sim.samples import sample_runs
from rabbet.sim.traces.files import encode_trace
from tests.support.hpu import as_hardware, as_mockup, random_iops, schedule
from tests.support.traces import named_model

EVENTS = 100_000
TARGET = "ethos-u55-128"


def repeated(trace: rabbet.Trace, count: int) -> rabbet.Trace:
    """Inferences one after another, until there are `count` instructions."""
    steps = []
    for call in range(-(-count // len(trace.steps))):
        first, base = len(steps), call * trace.cycles
        for step in trace.steps:
            times = {name: base + getattr(step, name) for name in ("fetch", "issue", "start", "retire")}
            after = (first - 1 if first else None) if step.after is None else first + step.after
            steps.append(replace(step, call=call, after=after, **times))
    return rabbet.Trace(replace(trace.setup, cycles=base + trace.cycles), steps)


def analysis(folder: Path) -> Iterator[tuple[str, float]]:
    events = schedule(random_iops(0, EVENTS // 400, 100))
    long = repeated(rabbet.trace(rabbet.compile(named_model(), TARGET)), EVENTS)
    for name, data in {
        f"{len(long.steps):,} Ethos-U instructions": encode_trace(long),
        f"{EVENTS:,} events of an HPU": as_hardware(events).encode(),
        f"{EVENTS:,} events of its mockup": as_mockup(events).encode(),
    }.items():
        (folder / "trace.json").write_bytes(data)
        yield (
            f"`rabbet trace --json`, {name}",
            usage("rabbet", "trace", folder / "trace.json", "--json").seconds,
        )


def simulation(inputs: Inputs, folder: Path) -> Iterator[tuple[str, float]]:
    compiled = folder / "compiled.tflite"
    compiled.write_bytes(rabbet.compile(inputs.file("models/mobilenet_v2_224.tflite"), TARGET).data)
    yield "`rabbet run`, MobileNetV2", usage("rabbet", "run", compiled).seconds
    program = Program(compiled.read_bytes())
    first, *further = sample_runs(program.inputs, 4)
    program.run(first)
    started = time.process_time()
    for arrays in further:
        program.run(arrays)
    yield "Each further input", (time.process_time() - started) / len(further)

    digits = folder / "digits.npz"
    images = next(array for array in np.load(inputs.file("models/mnist_500.npz")).values() if array.ndim > 1)
    np.savez(digits, images.reshape(-1, 1, 28, 28).astype(np.float32))
    compiled.write_bytes(
        rabbet.compile(inputs.file("models/mnist8_float.onnx"), TARGET, calibrate=digits).data
    )
    seconds, _ = usage("rabbet", "run", compiled, "--input", digits)
    yield f"`rabbet run`, {len(images)} MNIST images", seconds


def figures(inputs: Inputs) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        for name, tasks in (
            ("analysis", analysis(Path(folder))),
            ("simulation", simulation(inputs, Path(folder))),
        ):
            yield (
                name,
                timed_table(["Task", "Seconds"], ((task, f"{seconds:.2f}") for task, seconds in tasks)),
            )
