"""Reads a model for compiling, and quantises it from samples in a file if there are any."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace
from xdsl.dialects.builtin import ModuleOp

from rabbet.dialects.npu.recipe import Recipe
from rabbet.dialects.npu.signature import functions, input_ports
from rabbet.dialects.npu.types import quantization_of, shape_of
from rabbet.errors import RabbetError
from rabbet.passes.preparation.quantize.calibration import LayerError, layer_errors, measure_ranges
from rabbet.passes.preparation.recipes import apply_types, import_model, ready_to_calibrate
from rabbet.sim.arrays import Inputs, read_batch
from rabbet.sim.tensors import Port

_RUNS_FOR_ERRORS = 8


class Prepared(NamedTuple):
    module: ModuleOp
    errors: list[LayerError]
    """What calibration cost each layer, on the first few samples. Empty without calibration."""


def prepare(source: Path | bytes, recipe: Recipe, calibration: Inputs | None = None) -> Prepared:
    """A TFLite or ONNX model as an npu module. `calibration` holds inputs such as `run` takes."""
    # With samples, the input's type is that of its codes, which do not exist yet.
    module, errors = (
        import_model(source, recipe if calibration is None else replace(recipe, input_type=None)),
        [],
    )
    if calibration is not None:
        main = functions(ready_to_calibrate(module))[0]
        inputs = zip(main.args, input_ports(main), strict=True)
        ports = [Port(port.name, shape_of(x), quantization_of(x)) for x, port in inputs if not port.state]
        runs = read_batch(calibration, ports, recipe.nhwc).runs
        recipe = replace(recipe, ranges=measure_ranges(module, runs))
        if not recipe.ranges:
            raise RabbetError("the model is quantised already; leave out --calibrate")
        errors = layer_errors(module, runs[:_RUNS_FOR_ERRORS], recipe.ranges, recipe.precision)
    return Prepared(apply_types(module, recipe), errors)
