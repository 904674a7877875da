"""Close forms of what has no exact one. Each records how many codes its result may be off."""

from __future__ import annotations

import math

import numpy as np
from xdsl.ir import SSAValue

from rabbet.dialects.npu.elementwise import ActivateOp, ConvertOp
from rabbet.dialects.npu.integer import LookupOp
from rabbet.dialects.npu.interpolation import INT16
from rabbet.dialects.npu.movement import ResizeOp
from rabbet.dialects.npu.reductions import SoftmaxOp
from rabbet.dialects.npu.sampling import UNIT
from rabbet.dialects.npu.types import dtype_of, element_of, quantization_of, quantized, shape_of
from rabbet.passes.npu.legalize_ethosu.curves_16 import nearest_table
from rabbet.passes.npu.legalize_ethosu.decompose import Emitter, rule
from rabbet.passes.npu.legalize_ethosu.elementwise import UNSCALED
from rabbet.passes.npu.legalize_ethosu.resize import blend
from rabbet.targets.ethosu.limits import exact_form


@rule(ActivateOp)
def interpolate_closely(op: ActivateOp, emit: Emitter) -> SSAValue | None:
    """Any other int16 curve becomes an interpolated table. The bound is measured on every code."""
    if dtype_of(op.input) != INT16 or dtype_of(op.result) != INT16 or not exact_form.broken_by(op):
        return None
    table, emit.error_steps = nearest_table(op)
    return emit(LookupOp(op.input, emit.const(table), element_of(op.result)))


@rule(ResizeOp)
def blend_unsigned(op: ResizeOp, emit: Emitter) -> SSAValue | None:
    """Bilinear resizing of uint8, which TFLite does in float32, takes weights of 10 bits."""
    rows, columns = (
        taps._replace(weight=np.round(taps.weight * UNIT).astype(np.int64)) for taps in map(op.taps, (1, 2))
    )
    emit.error_steps = 1  # each weight is within 2**-11, so the blend is within a quarter of a step
    return blend(op, emit, rows, columns)


@rule(SoftmaxOp)
def convert_softmax(op: SoftmaxOp, emit: Emitter) -> SSAValue | None:
    """An 8-bit softmax to a type that TFLite has no kernel for is computed in 16 bits, and converted."""
    source = quantization_of(op.input)
    if source.storage.itemsize > 1:
        return None
    signed = quantized(np.int8, source.scale, source.zero_point - 128 * (source.storage == np.uint8))
    fine = quantized(INT16, 2**-16, -(2**15))
    probabilities = emit(SoftmaxOp(emit(ConvertOp(op.input, signed, UNSCALED)), fine, op.beta.value.data))
    # Each class adds up to 2**-20 of rounding to the total, and the 16-bit result is off by up to 2**-16.
    drift = shape_of(op.input)[-1] * 2**-20 + 2**-15
    emit.error_steps = math.ceil(drift / quantization_of(op.result).scale)
    return emit(ConvertOp(probabilities, element_of(op.result)))
