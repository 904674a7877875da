"""Restates ONNX's quantised types in the two that TFLite's arithmetic and the NPU take."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from msgspec.structs import replace
from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from rabbet.dialects.npu.arithmetic import code_range, dequantize, quantize
from rabbet.dialects.npu.base import ArithmeticOp, ConstOp, NpuOp, Output, OutputAttr
from rabbet.dialects.npu.elementwise import ConvertOp
from rabbet.dialects.npu.signature import functions, input_ports, output_ports
from rabbet.dialects.npu.types import Quantization, QuantizedType, element_of, quantization_of, quantized
from rabbet.passes.npu.rebuilding import rebuilt
from rabbet.passes.preparation.ports import place, return_op


@lru_cache(maxsize=1024)
def normal_form(element: Attribute) -> QuantizedType | None:
    """The type to use instead, if any."""
    if not isinstance(element, QuantizedType) or (q := element.data).storage.itemsize > 2:
        return None
    signed = np.dtype(f"i{q.storage.itemsize}")
    zero_points = np.array(q.zero_points) + code_range(signed)[0] - code_range(q.storage)[0]
    if signed == np.int16 and zero_points.any():
        # Measured from the zero point these codes need 17 bits, so every other one is given up.
        return quantized(signed, 2 * np.array(q.scales), 0, q.axis)
    return None if signed == q.storage else quantized(signed, q.scales, zero_points, q.axis)


def _normal_form_of(value: SSAValue) -> QuantizedType | None:
    """No kernel takes activations with a scale per channel, in any form."""
    usable = isinstance(value.owner, ConstOp) or quantization_of(value).axis is None
    return normal_form(element_of(value)) if usable else None


def _restated(op: NpuOp, new: QuantizedType, old: Quantization) -> NpuOp:
    if isinstance(op, ConstOp):
        constant = ConstOp(quantize(dequantize(op.evaluate(), old), new.data), new)
        constant.location = op.location
        return constant
    if isinstance(op, ArithmeticOp):
        return rebuilt(op, op.operands, new, output=OutputAttr(_same_limits(op.output.data, old, new.data)))
    return rebuilt(op, op.operands, new)


def _same_limits(output: Output, old: Quantization, new: Quantization) -> Output:
    """The old type's saturation matters: quantisers leave out a ReLU that it implies."""
    low, high = code_range(old.storage)
    limits = np.array([low if output.min is None else output.min, high if output.max is None else output.max])
    low, high = quantize(dequantize(limits, old), new).tolist()
    least, greatest = code_range(new.storage)
    return replace(output, min=low if low > least else None, max=high if high < greatest else None)


def _normalize(function: FuncOp) -> None:
    block, end = function.body.block, return_op(function)
    for op in list(block.ops):
        if isinstance(op, NpuOp) and (new := _normal_form_of(op.result)):
            Rewriter.replace_op(op, _restated(op, new, quantization_of(op.result)))
    for argument, port in zip(block.args, input_ports(function), strict=True):
        if new := _normal_form_of(argument):
            readers = list(argument.uses)
            converted = place(ConvertOp(argument, new), port, InsertPoint.at_start(block))
            for use in readers:
                use.operation.operands[use.index] = converted
    results = zip(end.operands, function.function_type.outputs, output_ports(function), strict=True)
    for index, (value, promised, port) in enumerate(results):
        if value.type != promised:
            end.operands[index] = place(ConvertOp(value, element_of(promised)), port, InsertPoint.before(end))


@dataclass(frozen=True)
class NormalizeCodes(ModulePass):
    """Makes 8-bit codes signed, and 16-bit codes signed and symmetric. The model's ends keep their types.

    Only asymmetric 16-bit codes lose anything: their step doubles.
    """

    name = "normalize-codes"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            _normalize(function)
