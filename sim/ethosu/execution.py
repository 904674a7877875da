"""Runs one checked kernel: loads its inputs, computes, applies the output stage and stores."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from rabbet.dialects.ethosu.operations import ELEMENTWISE, WEIGHTED, Element, Kernel, Kind, Npu
from rabbet.dialects.npu.arithmetic import Rounding, Scaling, code_range
from rabbet.dialects.npu.types import Array
from rabbet.errors import RabbetError
from rabbet.sim.ethosu import elementwise, windows
from rabbet.sim.ethosu.operands import KernelOperands, MapOperand, Operand
from rabbet.targets.ethosu.weights import unpack

_BYTE = np.dtype(np.uint8)


@dataclass(frozen=True)
class Parameters:
    """A kernel's weight streams and scale records, decoded."""

    weights: Array
    biases: Array
    scaling: Scaling


class KernelRun:
    """Holds views of the kernel's operands, so that running it again costs only the arithmetic."""

    def __init__(
        self, npu: Npu, kernel: Kernel, operands: KernelOperands, decoded: dict[Hashable, Parameters]
    ) -> None:
        self._npu, self._kernel, self._decoded = npu, kernel, decoded
        self._inputs = [_Map(operand) for operand in operands.inputs]
        self._output = _Map(operands.output)
        self._weights = [_bytes(operand) for operand in operands.weights]
        self._scales = [_bytes(operand) for operand in operands.scales]
        self._table = None if operands.table is None else _bytes(operands.table)
        f = kernel.function
        self._index_range = code_range(_dtype(f.forced_range or f.ofm))
        self._output_range = code_range(_dtype(f.ofm))

    def __call__(self) -> None:
        kind = self._kernel.function.kind
        compute = (
            self._elementwise if kind in ELEMENTWISE else self._convolve if kind in WEIGHTED else self._pool
        )
        self._output.store(self._activate(compute()))

    def written(self) -> Array:
        """The codes that the OFM holds now."""
        dtype = _dtype(self._kernel.function.ofm)
        return (self._output.load(np.int64) + self._kernel.function.ofm.zero_point).astype(dtype)

    def _elementwise(self) -> Array:
        f = self._kernel.function
        inputs = [operand.load(np.int64) for operand in self._inputs]
        if f.ifm2 and f.scalar is not None:
            inputs.append(np.array([f.scalar - f.ifm2.zero_point]))
        return elementwise.binary(f, *inputs) if f.ifm2 else elementwise.unary(f, *inputs)

    def _pool(self) -> Array:
        f = self._kernel.function
        sums = self._accumulated(windows.pool(self._kernel, self._inputs[0].load(np.int64)))
        if f.ofm_scale is None or f.kind == Kind.MAX_POOL:
            return sums
        return elementwise.rescale(sums, f.ofm_scale, f.rounding)

    def _convolve(self) -> Array:
        parameters = self._parameters()
        ifm = self._inputs[0].load(parameters.weights.dtype)
        sums = self._accumulated(windows.convolve(self._kernel, ifm, parameters.weights))
        return parameters.scaling.apply(sums + parameters.biases)

    def _accumulated(self, sums: Array) -> Array:
        f = self._kernel.function
        bits = 40 if f.wide_accumulator else 32
        if f.ifm.bits > 8 and not -(1 << bits - 1) <= sums.min() <= sums.max() < 1 << bits - 1:
            raise RabbetError(f"with this input, a sum overflows its {bits}-bit accumulator")
        return sums

    def _parameters(self) -> Parameters:
        """Decodes what memory holds now, unless a kernel has already met those bytes."""
        kernel, f = self._kernel, self._kernel.function
        weights, scales = ([view.tobytes() for view in views] for views in (self._weights, self._scales))
        key = (f, kernel.shape[2], kernel.ifm_depth, kernel.block[2], kernel.part_kernel, *weights, *scales)
        if (parameters := self._decoded.get(key)) is None:
            found = unpack(self._npu, kernel, weights, scales)
            largest_input = max(abs(code - f.ifm.zero_point) for code in code_range(_dtype(f.ifm)))
            parameters = self._decoded[key] = Parameters(
                found.values.transpose(1, 2, 3, 0).astype(
                    windows.exact_type(found.values, largest_input), "C"
                ),
                found.biases,
                Scaling(
                    tuple(found.multipliers.tolist()), tuple(found.shifts.tolist()), Rounding(f.rounding)
                ),
            )
        return parameters

    def _activate(self, values: Array) -> Array:
        f = self._kernel.function
        if f.ofm.bits < 32 or f.forced_range:
            lowest, highest = self._index_range
            values = _clamp(values + f.ofm.zero_point, max(f.clamp[0], lowest), min(f.clamp[1], highest))
            if self._table is not None:
                values = self._look_up(self._table, values - lowest)
            elif not f.forced_range:
                return values
        return _clamp(values, *self._output_range)

    def _look_up(self, table: Array, indices: Array) -> Array:
        f = self._kernel.function
        if (f.forced_range or f.ofm).bits == 8:
            return np.asarray(table.view(_dtype(f.ofm))[indices], np.int64)
        bases, slopes = table.view("<i2").reshape(-1, 2).T[:, indices >> 7]
        return np.asarray(bases + (slopes * (indices & 127) + 64 >> 7))


class _Map:
    def __init__(self, operand: MapOperand) -> None:
        self._shape, self._zero_point = operand.shape, operand.element.zero_point
        views = operand.bytes.elements(_dtype(operand.element))
        self._pieces = list(zip(operand.bytes.pieces, views, strict=True))

    def load(self, dtype: DTypeLike) -> Array:
        """The values less their zero point."""
        values = np.empty(self._shape, dtype)
        for piece, view in self._pieces:
            piece.of(values)[...] = view
        if self._zero_point:
            values -= self._zero_point
        return values

    def store(self, values: Array) -> None:
        for piece, view in self._pieces:
            view[...] = piece.of(values)


def _clamp(values: Array, lowest: int, highest: int) -> Array:
    return np.asarray(np.minimum(np.maximum(values, lowest), highest))


def _bytes(operand: Operand) -> Array:
    return operand.bytes.elements(_BYTE)[0].reshape(-1)


def _dtype(element: Element) -> np.dtype[Any]:
    return np.dtype(f"<{'i' if element.signed else 'u'}{element.bits // 8}")
