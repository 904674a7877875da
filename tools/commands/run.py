"""`rabbet run`: simulates a compiled model, estimates its time, and checks it against the original."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from rich.console import Console
from rich.progress import track

from rabbet.dialects.ethosu.operations import Instruction, Kernel, Transfer
from rabbet.dialects.npu.types import Array
from rabbet.sim.arrays import Batch, archive, read_batch
from rabbet.sim.check import Comparison, check
from rabbet.sim.program import Program
from rabbet.sim.samples import sample_runs
from rabbet.targets.description import Target, load_target
from rabbet.tools.files import write_whole

_CHECK_RUNS = 4
_SHOWN_VALUES = 12


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("artifact", type=Path, metavar="ARTIFACT", help="a .tflite compiled by rabbet or by Vela")
    add("--input", type=Path, metavar="X.npz", help="inputs by name or position; a leading axis is a batch")
    add("--output", type=Path, metavar="Y.npz", help="where to write the outputs")
    add("--check", type=Path, metavar="MODEL", help="compare with the original .tflite or .onnx")
    add("--target", help="the memory system and clock to estimate for (default: the NPU's built-in target)")
    add(
        "--runs",
        type=int,
        metavar="N",
        help=f"random inputs to run (default: 1, or {_CHECK_RUNS} with --check)",
    )
    add("--seed", type=int, metavar="N", help="seeds the random inputs (default: 0)")
    add("--json", action="store_true", help="print the results as JSON")


def main(arguments: argparse.Namespace) -> int:
    _check_usage(arguments)
    program = Program(arguments.artifact.read_bytes())
    target = load_target(arguments.target) if arguments.target else program.default_target()
    estimate = _estimate(program, target) if target else None
    if arguments.input:
        batch = read_batch(arguments.input, program.inputs)
    else:
        count = arguments.runs or (_CHECK_RUNS if arguments.check else 1)
        batch = Batch(sample_runs(program.inputs, count, arguments.seed or 0), stacked=count > 1)
    results = [program.run(run) for run in _Tracked(batch.runs, "simulating")]
    outputs = [np.stack(values) if batch.stacked else values[0] for values in zip(*results, strict=True)]
    checks = check(program, arguments.check, _Tracked(batch.runs, "checking")) if arguments.check else []
    if arguments.output:
        write_whole(arguments.output, archive(program.outputs, outputs))
    report = {
        "runs": len(batch.runs),
        "outputs": [
            {"name": port.name, "dtype": str(port.dtype), "shape": list(port.shape)}
            for port in program.outputs
        ],
        "cpu_operators": program.cpu_operators,
        "estimate": estimate,
        "checks": [msgspec.structs.asdict(entry) | {"passed": entry.passed} for entry in checks],
        "passed": all(entry.passed for entry in checks) if arguments.check else None,
    }
    lines = _summary(program, results, estimate, checks)
    print(json.dumps(report, indent=2) if arguments.json else "\n".join(lines))
    return int(report["passed"] is False)


def _check_usage(arguments: argparse.Namespace) -> None:
    if arguments.input and (arguments.runs, arguments.seed) != (None, None):
        arguments.usage_error("--runs and --seed make random inputs, so they do not go with --input")
    if arguments.runs is not None and arguments.runs < 1:
        arguments.usage_error("--runs must be at least 1")
    if (arguments.seed or 0) < 0:
        arguments.usage_error("--seed must not be negative")
    read = [path.resolve() for path in (arguments.artifact, arguments.input, arguments.check) if path]
    if arguments.output and arguments.output.resolve() in read:
        arguments.usage_error(f"--output would overwrite {arguments.output}, which this command reads")


class _Tracked(list[list[Array]]):
    """Inferences that show a progress bar on a terminal whenever they are gone through."""

    def __init__(self, runs: list[list[Array]], activity: str) -> None:
        super().__init__(runs)
        self._activity = activity

    def __iter__(self) -> Iterator[list[Array]]:
        console, hidden = Console(stderr=True), not sys.stderr.isatty()
        runs = super().__iter__()
        return iter(track(runs, self._activity, len(self), console=console, transient=True, disable=hidden))


def _estimate(program: Program, target: Target) -> dict[str, Any]:
    timing = program.estimate(target)
    commands = [(part.operator, entry) for part in program.partitions for entry in part.instructions]
    return {
        "target": target.name,
        "cycles": timing.cycles,
        "milliseconds": timing.cycles / target.clock_mhz / 1000,
        "commands": [
            {
                "operator": operator,
                "offset": entry.offset,
                "kind": _kind(entry.instruction),
                "fetched_bytes": entry.fetched,
                "issued": round(event.issued),
                "start": round(event.start),
                "end": round(event.end),
            }
            for (operator, entry), event in zip(commands, timing.events, strict=True)
        ],
    }


def _kind(instruction: Instruction) -> str:
    if isinstance(instruction, Kernel):
        return instruction.function.kind
    return "dma" if isinstance(instruction, Transfer) else f"{instruction.unit}_wait"


def _summary(
    program: Program,
    results: list[list[Array]],
    estimate: dict[str, Any] | None,
    checks: Sequence[Comparison],
) -> Iterator[str]:
    instructions = [entry.instruction for part in program.partitions for entry in part.instructions]
    kernels, transfers = (
        sum(isinstance(entry, kind) for entry in instructions) for kind in (Kernel, Transfer)
    )
    work = f"{_count(kernels, 'kernel')} and {_count(transfers, 'transfer')}"
    yield f"simulated  {_count(len(results), 'inference')} of {work}, no faults"
    if program.cpu_operators:
        yield f"on the CPU {', '.join(dict.fromkeys(program.cpu_operators))} (left out of the estimate)"
    if estimate:
        yield "estimated  {cycles:,} cycles, {milliseconds:.3f} ms on {target}".format_map(estimate)
    for port, values in zip(program.outputs, results[0], strict=True):
        yield f"output     {port.name!r} {port}{', first inference' * (len(results) > 1)}: {_preview(values)}"
    for entry in checks:
        yield f"check      {entry.name!r} {_verdict(entry)}"


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _preview(values: Array) -> str:
    if 0 < values.size <= _SHOWN_VALUES:
        return " ".join(f"{value:g}" for value in values.ravel().tolist())
    return f"{values.min():g} to {values.max():g}, largest at {values.argmax()}" if values.size else "empty"


def _verdict(entry: Comparison) -> str:
    if not entry.differing:
        values = f"{_count(entry.elements, 'value')}, {entry.distinct:,} distinct"
        return f"is bit-exact against {entry.reference} ({values})"
    return (
        f"{'passed' if entry.passed else 'FAILED'} against {entry.reference}: {entry.differing:,} of"
        f" {_count(entry.elements, 'value')} differ, by up to {entry.largest:g} ({entry.tolerance:g} allowed)"
    )
