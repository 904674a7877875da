"""Times the analysis of long traces, and the simulator.

    python -m benchmarks.traces [--models FOLDER]

FOLDER holds mobilenet_v2_224.tflite, mnist8_float.onnx and mnist_500.npz. Times are CPU seconds.
"""

from __future__ import annotations

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from msgspec.structs import replace

import rabbet
from rabbet.sim.program import Program
from rabbet.sim.samples import sample_runs
from rabbet.sim.traces.files import encode_trace
from tests.support.hpu import as_hardware, as_mockup, random_iops, schedule
from tests.support.traces import named_model

EVENTS = 100_000
TARGET = "ethos-u55-128"


def command_seconds(*arguments: object) -> float:
    """Of a whole `rabbet` process, from a cold start."""

    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, program = used(), "import sys; from rabbet.tools.main import main; sys.exit(main())"
    subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL
    )
    return used() - before


def show(what: str, seconds: float, limit: float) -> None:
    print(f"{what:58} {seconds:6.2f} s  {'within' if seconds <= limit else 'OVER'} {limit:g} s", flush=True)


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


def analysis(folder: Path) -> None:
    events = schedule(random_iops(0, EVENTS // 400, 100))
    long = repeated(rabbet.trace(rabbet.compile(named_model(), TARGET)), EVENTS)
    for name, data in {
        f"{len(long.steps):,} Ethos-U instructions": encode_trace(long),
        f"{EVENTS:,} events of an HPU": as_hardware(events).encode(),
        f"{EVENTS:,} events of its mockup": as_mockup(events).encode(),
    }.items():
        (folder / "trace.json").write_bytes(data)
        show(f"rabbet trace --json, {name}", command_seconds("trace", folder / "trace.json", "--json"), 2)


def simulation(models: Path, folder: Path) -> None:
    compiled = folder / "compiled.tflite"
    compiled.write_bytes(rabbet.compile(models / "mobilenet_v2_224.tflite", TARGET).data)
    show("rabbet run, MobileNetV2", command_seconds("run", compiled), 10)
    program = Program(compiled.read_bytes())
    first, *further = sample_runs(program.inputs, 4)
    program.run(first)
    started = time.process_time()
    for inputs in further:
        program.run(inputs)
    show("each further input", (time.process_time() - started) / len(further), 1)

    digits = folder / "digits.npz"
    images = next(array for array in np.load(models / "mnist_500.npz").values() if array.ndim > 1)
    np.savez(digits, images.reshape(-1, 1, 28, 28).astype(np.float32))
    compiled.write_bytes(rabbet.compile(models / "mnist8_float.onnx", TARGET, calibrate=digits).data)
    show(f"rabbet run, {len(images)} MNIST images", command_seconds("run", compiled, "--input", digits), 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--models", type=Path, metavar="FOLDER")
    models = parser.parse_args().models
    with tempfile.TemporaryDirectory() as folder:
        analysis(Path(folder))
        if models:
            simulation(models, Path(folder))


if __name__ == "__main__":
    main()
