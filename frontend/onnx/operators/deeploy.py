"""The operators that Deeploy's models add to ONNX."""

from __future__ import annotations

import numpy as np
from xdsl.dialects.builtin import f32, i32
from xdsl.ir import SSAValue

from rabbet.dialects.boxes import Shape
from rabbet.dialects.npu.arithmetic import Rounding
from rabbet.dialects.npu.base import Output
from rabbet.dialects.npu.elementwise import ConvertOp
from rabbet.dialects.npu.types import Array, is_float, shape_of
from rabbet.dialects.npu.whole import are_whole, whole_type
from rabbet.frontend.onnx.builder import refuse_unless
from rabbet.frontend.onnx.node import Node, imports
from rabbet.frontend.onnx.operators.reductions import inverse_rms


@imports("RequantShift")
def requant_shift(node: Node) -> SSAValue:
    """`clamp((x * mul + add) / div)` in integers, with ties upward. `recover-integers` removes the floats."""
    x = node.input()
    x = node.emit(ConvertOp(x, i32)) if is_float(x) else x
    divisor, levels = _whole_attribute(node, "div"), _whole_attribute(node, "n_levels_out", "n_levels")
    refuse_unless(0 < divisor < 2**63 and divisor.bit_count() == 1, f"div = {divisor}, not a power of two,")
    refuse_unless(2 <= levels < 2**31, f"{levels} levels")
    low = -(levels // 2) if _whole_attribute(node, "signed") else 0
    high = low + levels - 1

    gains, offsets = np.broadcast_arrays(*(_factors(node, index, shape_of(x)) for index in (1, 2)))
    shifts = (divisor.bit_length() - 1,) * gains.size
    offsets_given = tuple(offsets.ravel().tolist()) if offsets.any() else ()
    output = Output(low, high, Rounding.NATURAL, tuple(gains.ravel().tolist()), shifts, offsets_given)

    # The dialect's factors run along the last axis, so all the axes that they vary along become that one.
    order = np.argsort([size > 1 for size in gains.shape], kind="stable").tolist()
    moved = node.transpose(x, order)
    rows = moved if gains.size in gains.shape or not gains.ndim else node.reshape(moved, (-1, gains.size))
    codes = node.emit(ConvertOp(rows, whole_type(low, high), output))
    codes = node.transpose(node.reshape(codes, shape_of(moved)), np.argsort(order).tolist())
    return node.emit(ConvertOp(codes, f32))


def _whole_attribute(node: Node, *names: str) -> int:
    """A number, which may be wrapped in a tensor, under any of its names."""
    given = [value for name in names if (value := node.attribute(name)) is not None]
    if not given:
        raise ValueError(f"the attribute {names[0]} is missing")
    value = np.ravel(given[0])
    refuse_unless(value.size == 1 and are_whole(value), f"{names[0]} = {value.tolist()}")
    return int(value.item())


def _factors(node: Node, index: int, shape: Shape) -> Array:
    """A constant with the input's rank, and with size 1 on each axis along which it does not vary."""
    values = node.constant(index)
    fits = are_whole(values) and values.min() >= -(2**31) and values.max() < 2**31
    refuse_unless(fits, f"an input {node.proto.input[index]!r} that is not of whole 32-bit numbers")
    if values.shape[1:] == (1, 1) and len(shape) == 3 and shape[0] == 1:
        values = values[..., 0]  # after a 1-D convolution, exporters still write Cx1x1
    values = np.broadcast_to(values.astype(np.int64), shape)
    for axis in range(len(shape)):
        first = values.take([0], axis)
        values = first if (values == first).all() else values
    return values


@imports("RMSNorm")
def rms_norm(node: Node) -> SSAValue:
    x = node.input()
    factor = inverse_rms(node, x, [node.rank - 1], node.attribute("eps", 1e-6))
    return node.mul(node.mul(x, factor), node.tensor(1))
