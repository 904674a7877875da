"""Decides whether a float model is meant to be computed in integers, and on which inputs."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import cast

from xdsl.dialects.builtin import ModuleOp

from rabbet.dialects.npu.base import constant_of
from rabbet.dialects.npu.elementwise import ConvertOp
from rabbet.dialects.npu.recipe import EndType
from rabbet.dialects.npu.signature import functions
from rabbet.dialects.npu.types import Array, QuantizedType, dtype_of, element_of
from rabbet.dialects.npu.weighted import WeightedOp
from rabbet.dialects.npu.whole import are_whole, whole_type
from rabbet.frontend.arrays import read_arrays
from rabbet.passes.npu.rebuilding import trace_back

SAMPLES = "inputs.npz"
"""Deeploy keeps a model's sample inputs beside it, under this name."""
EITHER_BYTE: EndType = "int16"
"""Holds signed and unsigned bytes alike, for inputs of which nothing is known."""


def requantizes(module: ModuleOp) -> bool:
    """Whether a freshly imported model has a RequantShift."""
    return any(isinstance(op, ConvertOp) and op.output.data.multipliers for op in module.walk())


def has_whole_weights(module: ModuleOp) -> bool:
    """Whether nothing in a model has a scale, and no weight is a fraction."""
    block = functions(module)[0].body.block
    values = [*block.args, *(result for op in block.ops for result in op.results)]
    weights = (constant_of(trace_back(op.weights)[0]) for op in block.ops if isinstance(op, WeightedOp))
    return not any(isinstance(element_of(value), QuantizedType) for value in values) and all(
        numbers is None or are_whole(numbers) for numbers in weights
    )


def inferred_input_type(module: ModuleOp, source: Path | bytes) -> EndType:
    """The narrowest type that holds the samples beside the model, if there are any."""
    if isinstance(source, bytes) or not source.with_name(SAMPLES).is_file():
        return EITHER_BYTE
    samples = list(read_arrays(source.with_name(SAMPLES)).values())
    return _narrowest(samples[: len(functions(module)[0].args)])


def _narrowest(samples: Iterable[Array]) -> EndType:
    numbers = [sample for sample in samples if sample.size and sample.dtype.kind in "iuf"]
    if not numbers or not all(map(are_whole, numbers)):
        return EITHER_BYTE
    low, high = min(int(each.min()) for each in numbers), max(int(each.max()) for each in numbers)
    return cast(EndType, dtype_of(whole_type(max(low, -(2**31)), min(high, 2**31 - 1))).name)
