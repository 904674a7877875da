"""Compares a compiled model with the model that it came from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from rabbet.dialects.npu.arithmetic import retyped
from rabbet.dialects.npu.signature import functions, input_ports
from rabbet.dialects.npu.types import Array, is_float
from rabbet.dialects.record import Record
from rabbet.errors import RabbetError, located
from rabbet.frontend.files import read_file
from rabbet.frontend.tflite import import_tflite, read_model
from rabbet.frontend.tflite.model import Model
from rabbet.passes.preparation.recipes import is_tflite
from rabbet.sim.interpreter import real_zeros, run_function
from rabbet.sim.oracles.tflite import Reference
from rabbet.sim.tensors import Port, Runnable

Run = Sequence[Array]
"""The inputs, or the outputs, of one inference."""

USE_LIBM = {"ELU", "EXP", "GELU", "LOG", "LOGISTIC", "POW", "SOFTMAX", "TANH", "UNIDIRECTIONAL_SEQUENCE_LSTM"}
"""On floats these call the C library, whose last bits differ from one library to the next."""
LIBM_TOLERANCE = 1e-5


class Comparison(Record, frozen=True, omit_defaults=False):
    """How far one tensor is from a reference, over all the inferences that were run."""

    name: str
    reference: str
    """What computed the expected values, such as `tflite-micro` or `onnxruntime`."""
    elements: int
    differing: int
    largest: float
    """The largest difference, in steps of a quantised tensor."""
    tolerance: float = 0
    distinct: int = 0
    """How many different values the tensor took. With very few, agreement says little."""

    @property
    def passed(self) -> bool:
        return self.largest <= self.tolerance

    def extent(self) -> str:
        allowed = f" ({self.tolerance:g} allowed)" * bool(self.tolerance)
        return f"{self.differing:,} of {self.elements:,} values differ, by up to {self.largest:g}{allowed}"


def compare(name: str, reference: str, found: Array, expected: Array, tolerance: float = 0) -> Comparison:
    found, expected = np.asarray(found), np.asarray(expected)
    differs = (found != expected) & ~(np.isnan(found) & np.isnan(expected))
    gaps = np.abs(found[differs].astype(np.float64) - expected[differs])
    largest = float(np.nan_to_num(gaps, nan=np.finfo(np.float64).max).max(initial=0))
    return Comparison(name, reference, found.size, len(gaps), largest, tolerance, len(np.unique(found)))


def compare_reals(name: str, reference: str, found: Array, expected: Array, tolerance: float) -> Comparison:
    """Differences count relative to the expected value, where that is beyond 1."""
    scale = np.where(np.isfinite(expected), np.abs(expected, dtype=np.float64), 1).clip(min=1)
    return compare(name, reference, found / scale, expected / scale, tolerance)


class InterpretedReference:
    """A module on rabbet's own interpreter. State carries over from run to run."""

    name = "rabbet's interpreter"

    def __init__(self, module: ModuleOp) -> None:
        self._module = module
        main = functions(self._module)[0]
        ports = zip(input_ports(main), main.args, strict=True)
        self._state = [real_zeros(value) for port, value in ports if port.state]
        self.values: dict[SSAValue, Array] = {}
        """Every value of the latest run."""

    def run(self, inputs: Run) -> list[Array]:
        run = run_function(self._module, functions(self._module)[0], [*inputs, *self._state])
        results, self.values = run.outputs, run.values
        count = len(results) - len(self._state)
        self._state = results[count:]
        return results[:count]


def check(program: Runnable, original: Path, runs: Sequence[Run]) -> list[Comparison]:
    """Runs both models from fresh state. TFLite must match bit for bit; ONNX has a tolerance."""
    program.reset()
    with located(original):
        return _check(program, original, runs)


def _check(program: Runnable, original: Path, runs: Sequence[Run]) -> list[Comparison]:
    if not is_tflite(original):
        from rabbet.sim.oracles.onnx import check as check_onnx  # onnxruntime is slow to import

        return check_onnx(program, original, runs)
    if (recipe := program.recipe) and (recipe.shapes or recipe.cut or recipe.nhwc or recipe.ranges):
        from rabbet.sim.oracles.replay import check_replayed  # it builds on this module

        return check_replayed(program, original, recipe, runs)
    return check_tflite(program, read_file(original), runs)


def check_tflite(program: Runnable, original: bytes, runs: Iterable[Run]) -> list[Comparison]:
    model = read_model(original)
    if any(operator.calls_npu for operator in model.operators):
        raise RabbetError("the model to check against is compiled too; give the original instead")
    inputs, outputs = ([Port.of(model.tensors[i]) for i in ends] for ends in (model.inputs, model.outputs))
    _require_alike("inputs", program.inputs, inputs)
    _require_alike("outputs", program.outputs, outputs)
    reference = (
        Reference(original) if find_spec("tflite_micro") else InterpretedReference(import_tflite(original))
    )
    found, expected = [], []
    for run in runs:
        found.append(program.run(run))
        results = reference.run(_converted(run, program.inputs, inputs))
        expected.append(_converted(results, outputs, program.outputs))
    return compare_runs(program, reference.name, found, expected, _inexact_outputs(model))


def _inexact_outputs(model: Model) -> list[int]:
    """The positions of the float outputs that depend on a function of the C library."""
    floats = {
        i for i, t in enumerate(model.tensors) if not isinstance(t.element, str) and is_float(t.element)
    }
    inexact: set[int] = set()
    for operator in model.operators:
        if operator.builtin in USE_LIBM or inexact.intersection(operator.inputs):
            inexact |= floats.intersection(operator.outputs)
    return [position for position, tensor in enumerate(model.outputs) if tensor in inexact]


def compare_runs(
    program: Runnable,
    reference: str,
    found: Sequence[Run],
    expected: Sequence[Run],
    inexact: Sequence[int] = (),
) -> list[Comparison]:
    """Each output over all inferences: bit for bit, but for those at the `inexact` positions."""
    outputs = zip(program.outputs, zip(*found, strict=True), zip(*expected, strict=True), strict=True)
    return [
        compare_reals(port.name, reference, np.stack(ours), np.stack(theirs), LIBM_TOLERANCE)
        if position in inexact and port.dtype.kind == "f"
        else compare(port.name, reference, np.stack(ours), np.stack(theirs))
        for position, (port, ours, theirs) in enumerate(outputs)
    ]


def _require_alike(what: str, ours: Sequence[Port], theirs: Sequence[Port]) -> None:
    if [port.shape for port in ours] != [port.shape for port in theirs]:
        compiled, original = (", ".join(map(str, ports)) for ports in (ours, theirs))
        raise RabbetError(
            f"these are different models: the compiled one has the {what} {compiled}, the original {original}"
        )


def _converted(arrays: Run, sources: Sequence[Port], targets: Sequence[Port]) -> list[Array]:
    ends = zip(arrays, sources, targets, strict=True)
    return [retyped(array, source.quantization, target.quantization) for array, source, target in ends]
