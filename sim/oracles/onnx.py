"""Checks a compiled program against the ONNX model that it came from.

Runtimes round differently, and a step of difference grows from layer to layer, so the outputs alone
prove little. The check has two links instead: each layer of the imported model is within one step of
onnxruntime, and the program equals the imported model bit for bit.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import onnx

from rabbet.dialects.npu.arithmetic import retyped
from rabbet.dialects.npu.recipe import Recipe
from rabbet.dialects.npu.signature import functions
from rabbet.dialects.npu.types import Array, quantization_of
from rabbet.frontend.onnx import cut_model, import_onnx, read_model
from rabbet.passes.preparation.ends import TO_NCHW, TO_NHWC, nchw_ends
from rabbet.passes.preparation.recipes import replay
from rabbet.sim.check import Comparison, InterpretedReference, Run, compare_runs
from rabbet.sim.interpreter import real_zeros
from rabbet.sim.oracles.onnx_layers import Layers
from rabbet.sim.oracles.replay import check_replayed, require_same_ends
from rabbet.sim.tensors import Runnable


def check(program: Runnable, model_path: Path, runs: Sequence[Run]) -> list[Comparison]:
    """The first layer that fails, or else all layers as one; then each output of the program."""
    recipe, model = program.recipe or Recipe(), read_model(model_path)
    require_same_ends(program, replay(model_path, recipe))
    original = _Original(cut_model(model, recipe.cut) if recipe.cut else model, recipe, program)
    expected, comparisons = zip(*map(original.run, runs), strict=True)

    layers = [_joined(each[0].name, each) for each in zip(*comparisons, strict=True)]
    whole = _joined("the float model, layer by layer" if recipe.ranges else "every layer", layers)
    verdict = next((layer for layer in layers if not layer.passed), whole)
    if recipe.ranges or recipe.state:
        # Calibration rounds what the original does not, and so does state that is kept as codes.
        return [verdict, *check_replayed(program, model_path, recipe, runs)]
    found = [program.run(run) for run in runs]
    return [verdict, *compare_runs(program, InterpretedReference.name, found, expected)]


class _Original:
    """The model's layers, behind the ends that the program has."""

    def __init__(self, model: onnx.ModelProto, recipe: Recipe, program: Runnable) -> None:
        self.layers, self.program, self.carried = Layers(model, dict(recipe.shapes)), program, recipe.state
        self.arguments = dict(zip(self.layers.inputs, self.layers.main.args, strict=True))
        self.feeds = {name: real_zeros(self.arguments[name]) for name, _ in recipe.state}
        self.transposed: set[str] = set()
        if recipe.nhwc:
            inputs, outputs = nchw_ends(functions(import_onnx(model, shapes=dict(recipe.shapes)))[0])
            self.transposed = {self.layers.inputs[i] for i in inputs} | {
                self.layers.outputs[i] for i in outputs
            }

    def run(self, inputs: Run) -> tuple[list[Array], list[Comparison]]:
        fed = [name for name in self.layers.inputs if name not in dict(self.carried)]
        for name, port, array in zip(fed, self.program.inputs, inputs, strict=True):
            array = array.transpose(TO_NCHW) if name in self.transposed else array
            self.feeds[name] = retyped(array, port.quantization, quantization_of(self.arguments[name]))
        tensors, comparisons = self.layers.run([self.feeds[name] for name in self.layers.inputs])
        self.feeds.update((input, tensors[output]) for input, output in self.carried)

        outputs, kept = [], [output for _, output in self.carried]
        given = [name for name in self.layers.outputs if name not in kept]
        for name, port in zip(given, self.program.outputs, strict=False):
            array = tensors[name].transpose(TO_NHWC) if name in self.transposed else tensors[name]
            outputs.append(retyped(array, quantization_of(self.layers.values[name]), port.quantization))
        return outputs, comparisons


def _joined(name: str, parts: Sequence[Comparison]) -> Comparison:
    return Comparison(
        name,
        parts[0].reference,
        elements=sum(part.elements for part in parts),
        differing=sum(part.differing for part in parts),
        largest=max(part.largest for part in parts),
        tolerance=max(part.tolerance for part in parts),
        distinct=max(part.distinct for part in parts),
    )
