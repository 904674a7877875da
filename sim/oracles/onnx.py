"""Checks a compiled program against the ONNX model that it came from.

Runtimes round differently, and a step of difference grows from layer to layer, so the outputs alone
prove little. The check has two links instead: each layer of the imported model is within one step of
onnxruntime, and the program equals the imported model bit for bit.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from rabbet.dialects.npu.arithmetic import dequantize, quantize
from rabbet.dialects.npu.recipe import Recipe
from rabbet.dialects.npu.signature import functions
from rabbet.dialects.npu.types import Array, Quantization, quantization_of
from rabbet.frontend.onnx import cut_model, import_onnx, read_model
from rabbet.passes.ends import TO_NCHW, TO_NHWC, nchw_ends
from rabbet.passes.preparation import replay
from rabbet.sim.check import Comparison, InterpretedReference, Run, compare_runs
from rabbet.sim.oracles.onnx_layers import Layers
from rabbet.sim.oracles.replay import check_replayed, require_same_ends
from rabbet.sim.program import Program


def check(program: Program, model_path: Path, runs: Sequence[Run]) -> list[Comparison]:
    """The first layer that fails, or else all layers as one; then each output of the program."""
    recipe, model = program.recipe or Recipe(), read_model(model_path)
    require_same_ends(program, replay(model_path, recipe))
    model, shapes = cut_model(model, recipe.cut) if recipe.cut else model, dict(recipe.shapes)
    layers = Layers(model, shapes)
    nchw = nchw_ends(functions(import_onnx(model, shapes=shapes))[0]) if recipe.nhwc else ([], [])

    comparisons, expected = [], []
    for run in runs:
        inputs = [
            _retyped(
                array.transpose(TO_NCHW) if i in nchw[0] else array, port.quantization, quantization_of(x)
            )
            for i, (array, port, x) in enumerate(zip(run, program.inputs, layers.main.args, strict=True))
        ]
        tensors, compared = layers.run(inputs)
        comparisons.append(compared)
        expected.append(
            [
                _retyped(
                    tensors[name].transpose(TO_NHWC) if i in nchw[1] else tensors[name],
                    quantization_of(layers.values[name]),
                    port.quantization,
                )
                for i, (name, port) in enumerate(zip(layers.outputs, program.outputs, strict=True))
            ]
        )
    by_layer = [_joined(each[0].name, each) for each in zip(*comparisons, strict=True)]
    failed = [layer for layer in by_layer if not layer.passed]
    verdict = failed[0] if failed else _joined(f"each of {len(by_layer)} layers", by_layer)
    if recipe.ranges:
        # onnxruntime knows only the float model. What calibration costs is reported when compiling.
        return [verdict, *check_replayed(program, model_path, recipe, runs)]
    found = [program.run(run) for run in runs]
    return [verdict, *compare_runs(program, InterpretedReference.name, found, expected)]


def _retyped(values: Array, source: Quantization, target: Quantization) -> Array:
    return values if source.storage == target.storage else quantize(dequantize(values, source), target)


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
