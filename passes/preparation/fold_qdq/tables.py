"""Any float computation on one quantised tensor, element by element, is a table."""

from __future__ import annotations

import numpy as np
from xdsl.builder import Builder
from xdsl.ir import SSAValue

from rabbet.dialects.npu.arithmetic import dequantize, quantize
from rabbet.dialects.npu.base import ConstOp, Output
from rabbet.dialects.npu.elementwise import ElementwiseOp
from rabbet.dialects.npu.integer import LookupOp
from rabbet.dialects.npu.interpolation import STEEPEST, steepest
from rabbet.dialects.npu.real import RoundOp
from rabbet.dialects.npu.types import Array, dtype_of, element_of, is_float, quantization_of, shape_of
from rabbet.passes.npu.rebuilding import emit
from rabbet.passes.preparation.fold_qdq.conversions import Wanted, codes_of, convert, wide_type
from rabbet.passes.preparation.stored_constants import Stored


def tabulate(builder: Builder, value: SSAValue, wanted: Wanted) -> SSAValue | None:
    """`value` as a lookup, if it is a function of one quantised tensor and of scalars."""
    sources: set[SSAValue] = set()
    steps: dict[ElementwiseOp, None] = {}
    leaves: dict[SSAValue, Array | None] = {}

    pending = [value]  # a stack, since a chain may be longer than Python can recurse
    while pending:
        op = (latest := pending.pop()).owner
        if latest in leaves or op in steps:
            continue
        if constant := Stored.of(latest):
            if constant.codes.size != 1:
                return None
            leaves[latest] = np.float32(constant.reals()).ravel()
        elif (codes := codes_of(latest)) is not None:
            leaves[latest] = None
            sources.add(codes)
        elif not (isinstance(op, ElementwiseOp) and all(map(is_float, op.operands))):
            return None
        elif unseen := [x for x in op.operands if x not in leaves and x.owner not in steps]:
            pending += [latest, *unseen]
        else:
            steps[op] = None
    if len(sources) != 1 or shape_of(source := sources.pop()) != shape_of(value):
        return None
    stage = wanted.stage(source)
    interpolated = dtype_of(stage.element) == np.int16
    index = wide_type(element_of(source)) if interpolated else element_of(source)
    points = np.arange(-32768, 32769, 128) if interpolated else np.arange(-128, 128)
    reals = dequantize(points, quantization_of(index))
    known = {leaf: reals if scalar is None else scalar for leaf, scalar in leaves.items()}
    with np.errstate(all="ignore"):
        for step in steps:
            known[step.result] = step.evaluate(*(known[operand] for operand in step.operands))
    # Interpolation would round off the corners of a clamp, so a 16-bit table leaves it to a later step.
    inside, after = (Output(), stage.limits) if interpolated else (stage.limits, Output())
    curve = _continued(known[value]) if interpolated else known[value]
    entries = np.clip(quantize(curve, quantization_of(stage.element)), inside.min, inside.max)
    # 8-bit codes meet the entries exactly. Between them, no straight line follows a staircase.
    has_stairs = dtype_of(source) == np.int16 and any(isinstance(step, RoundOp) for step in steps)
    if interpolated and (has_stairs or steepest(entries) > STEEPEST):
        return None
    result = emit(
        builder, LookupOp(convert(builder, source, index), emit(builder, ConstOp(entries)), stage.element)
    )
    return wanted.finish(builder, convert(builder, result, stage.element, after))


def _continued(samples: Array) -> Array:
    """Outside its domain a curve keeps its last value. A leap to zero would be too steep to interpolate."""
    defined = np.flatnonzero(~np.isnan(samples))
    if not defined.size:
        return samples
    return np.asarray(samples[np.clip(np.arange(samples.size), defined[0], defined[-1])])
