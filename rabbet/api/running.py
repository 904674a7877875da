"""Simulating a compiled model."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from xdsl.dialects.builtin import f32

from rabbet.api.builds import Artifact, Build, File
from rabbet.api.compiling import Compiled
from rabbet.dialects.npu.arithmetic import dequantize, quantize
from rabbet.dialects.npu.types import Array, quantization_of
from rabbet.errors import RabbetError, refusing
from rabbet.passes.preparation.recipes import is_tflite
from rabbet.sim import check as checking
from rabbet.sim.arrays import Batch, Inputs, read_batch
from rabbet.sim.divergence.layers import Divergence, first_difference
from rabbet.sim.folder import Folder
from rabbet.sim.lowered import Lowered
from rabbet.sim.samples import sample_runs
from rabbet.sim.tensors import Port, Runnable

CHECK_RUNS = 4

progress = logging.getLogger("rabbet.progress")


@dataclass(frozen=True)
class Result:
    outputs: list[Array]
    """In the model's order, with a leading axis of inferences if the inputs had one."""
    inferences: list[list[Array]] = field(repr=False)
    """The outputs of each inference."""
    checks: list[checking.Comparison]
    first_difference: Divergence | None = None
    """Where a compiled model whose outputs fail the check starts to differ."""
    unlocated: str | None = None
    """Why that could not be found."""

    @property
    def passed(self) -> bool | None:
        """None if nothing was checked."""
        return all(entry.passed for entry in self.checks) if self.checks else None


@refusing()
def run(
    artifact: Artifact | Build | Folder,
    inputs: Inputs | None = None,
    *,
    check: File | None = None,
    runs: int | None = None,
    seed: int = 0,
    real: bool = False,
) -> Result:
    """Runs a compiled model or a folder of C on `inputs`, or on `runs` random ones, like `rabbet run`.

    With `real`, the inputs and the result's `outputs` are the real numbers that codes stand for.
    """
    opened = _opened(artifact)
    program: Runnable = opened.program if isinstance(opened, Build) else opened
    if inputs is not None:
        batch = _quantized(inputs, program) if real else _batch(inputs, program.inputs, program)
    elif (count := (CHECK_RUNS if check else 1) if runs is None else runs) > 0:
        batch = Batch(sample_runs(program.inputs, count, seed), stacked=count > 1)
    else:
        raise RabbetError(f"runs must be at least 1, not {runs}")
    if isinstance(program, Folder):
        progress.info("building and running the C")
        results = program.run_all(batch.runs)
    else:
        results = [program.run(one) for one in _Tracked(batch.runs, "simulating")]
    shown = [list(map(_real, arrays, program.outputs)) for arrays in results] if real else results
    outputs = [np.stack(values) if batch.stacked else values[0] for values in zip(*shown, strict=True)]
    checks = checking.check(program, Path(check), _Tracked(batch.runs, "checking")) if check else []
    # The checks end with one for each output. Those before, of an ONNX model's import, name their layers.
    if check and isinstance(opened, Build) and not all(entry.passed for entry in checks[-len(outputs) :]):
        try:
            found = first_difference(opened.program, opened.original(Path(check)), batch.runs)
        except RabbetError as error:
            return Result(outputs, results, checks, unlocated=str(error))
        return Result(outputs, results, checks, found)
    return Result(outputs, results, checks)


def _opened(artifact: Artifact | Build | Folder) -> Build | Folder | Lowered:
    if isinstance(artifact, str | PathLike) and Path(artifact).is_dir():
        return Folder(Path(artifact))
    if isinstance(artifact, Compiled) and not is_tflite(artifact.data):
        return Lowered(artifact.module) if artifact.data else _folder_of(artifact)
    return artifact if isinstance(artifact, Build | Folder) else Build(artifact)


def _folder_of(compiled: Compiled) -> Folder:
    with TemporaryDirectory() as folder:
        for name, text in compiled.c_files().items():
            Path(folder, name).write_text(text, "utf-8")
        return Folder(Path(folder))


def _quantized(inputs: Inputs, program: Runnable) -> Batch:
    ports = [
        replace(port, quantization=quantization_of(f32)) if port.scaled else port for port in program.inputs
    ]
    batch = _batch(inputs, ports, program)
    return batch._replace(runs=[list(map(_codes, arrays, program.inputs)) for arrays in batch.runs])


def _codes(reals: Array, port: Port) -> Array:
    if port.scaled and np.isnan(reals).any():
        raise RabbetError(f"input {port.name!r} holds a NaN, which has no code")
    return quantize(reals, port.quantization) if port.scaled else reals


def _real(codes: Array, port: Port) -> Array:
    return dequantize(codes, port.quantization) if port.scaled else codes


def _batch(inputs: Inputs, ports: Sequence[Port], program: Runnable) -> Batch:
    return read_batch(inputs, ports, bool(program.recipe and program.recipe.nhwc))


class _Tracked(list[list[Array]]):
    """Inferences that report progress whenever they are gone through."""

    def __init__(self, runs: list[list[Array]], activity: str) -> None:
        super().__init__(runs)
        self._activity = activity

    def __iter__(self) -> Iterator[list[Array]]:
        for number, inputs in enumerate(super().__iter__(), 1):
            progress.info("%s inference %d of %d", self._activity, number, len(self))
            yield inputs
