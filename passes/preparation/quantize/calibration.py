"""Runs a float model on samples: first for its tensors' ranges, then for what quantising costs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import SSAValue

from rabbet.dialects.npu.arithmetic import quantize
from rabbet.dialects.npu.base import NpuOp, layer_name
from rabbet.dialects.npu.opaque import OpaqueOp
from rabbet.dialects.npu.recipe import Precision
from rabbet.dialects.npu.signature import functions, input_ports, output_ports
from rabbet.dialects.npu.types import Array, is_float, quantization_of, shape_of
from rabbet.dialects.record import Record
from rabbet.errors import RabbetError
from rabbet.passes.preparation.ports import returned, set_results
from rabbet.passes.preparation.quantize import quantize_sites
from rabbet.passes.preparation.quantize.sites import find_sites, site_name

Runs = Sequence[Sequence[Array]]
"""The inputs of each inference, apart from state, which starts as zero and carries over."""


class LayerError(Record, frozen=True):
    """How far a layer of the quantised model is from the float model, with all that earlier layers add."""

    layer: str
    signal_to_noise: float
    """In decibels. Each bit of precision is worth 6."""
    largest: float
    """The largest difference, as a real number."""


def measure_ranges(module: ModuleOp, runs: Runs) -> tuple[float, ...]:
    """The `ranges` of the pass `quantize`."""
    function = functions(module)[0]
    sites = find_sites(function)
    seen = np.array([[(array.min(), array.max()) for array in run] for run in _trace(function, runs, sites)])
    ranges: list[float] = []
    for index, site in enumerate(sites):
        limits = seen[:, index].min(), seen[:, index].max()
        if not np.isfinite(limits).all():
            raise RabbetError(
                "the calibration data gives an infinity or a NaN here; check it", site_name(site)
            )
        ranges += (float(f"{limit:.5g}") for limit in limits)  # they travel in the compiled file, as text
    return tuple(ranges)


def layer_errors(
    module: ModuleOp, runs: Runs, ranges: Sequence[float], precision: Precision
) -> list[LayerError]:
    """The error of each tensor that gets a scale, and of each output, in running order."""
    rounded = module.clone()
    before, after = functions(module)[0], functions(rounded)[0]
    # The copy returns these tensors too, which keeps them in sight while it is rewritten.
    sites, count = find_sites(after), len(returned(after))
    set_results(after, [*returned(after), *_watched(after)])
    quantize_sites(rounded, sites, ranges, precision)

    watched = _watched(before)
    signal, noise, largest = np.zeros((3, len(watched)))
    traces = _trace(before, runs, watched), _trace(after, runs, returned(after)[count:])
    for exact, found in zip(*traces, strict=True):
        gaps = [abs(ours - theirs.astype(float)) for ours, theirs in zip(found, exact, strict=True)]
        signal += [np.square(array, dtype=float).sum() for array in exact]
        noise += [np.square(gap).sum() for gap in gaps]
        largest = np.maximum(largest, [gap.max() for gap in gaps])
    return [
        LayerError(site_name(value), _decibels(signal[index], noise[index]), float(largest[index]))
        for index, value in enumerate(watched)
    ]


def _watched(function: FuncOp) -> list[SSAValue]:
    return list(dict.fromkeys([*find_sites(function), *filter(is_float, returned(function))]))


def _decibels(signal: float, noise: float) -> float:
    """Kept finite for JSON: a layer without error gets about 140, as much as float32 resolves."""
    floor = max(signal, noise, 1e-30) * 1e-14
    return 10 * math.log10((signal + floor) / (noise + floor))


def _trace(function: FuncOp, runs: Runs, watched: Sequence[SSAValue]) -> Iterator[list[Array]]:
    """The watched values in each inference."""
    ops = [op for op in function.body.ops if isinstance(op, NpuOp)]
    for op in ops:
        if isinstance(op, OpaqueOp):
            message = f"{op.foreign.data.builtin} cannot be calibrated; end the model before it with --cut"
            raise RabbetError(message, layer_name(op))
    inputs = list(zip(function.args, input_ports(function), strict=True))
    fed = [value for value, port in inputs if not port.state]
    states: dict[str, SSAValue] = {port.name: value for value, port in inputs if port.state}
    values = {x: quantize(np.zeros(shape_of(x)), quantization_of(x)) for x in states.values()}
    for run in runs:
        values.update(zip(fed, run, strict=True))
        with np.errstate(all="ignore"):
            for op in ops:
                values[op.result] = op.evaluate(*(values[operand] for operand in op.operands))
        yield [values[value] for value in watched]
        outputs = zip(returned(function), output_ports(function), strict=False)
        values.update({states[port.name]: values[value] for value, port in outputs if port.state})
