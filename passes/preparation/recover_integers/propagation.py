"""Walks a function once, and restates in integers each operator that reads only whole numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.builder import Builder
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from rabbet.dialects.npu.arithmetic import code_range
from rabbet.dialects.npu.base import ArithmeticOp, ConstOp, NpuOp, Output, OutputAttr, constant_of
from rabbet.dialects.npu.elementwise import ChoosingOp, ConvertOp
from rabbet.dialects.npu.movement import PadOp
from rabbet.dialects.npu.recipe import EndType
from rabbet.dialects.npu.types import dtype_of, element_of, quantization_of, quantized, shape_of, tensor_type
from rabbet.dialects.npu.weighted import WeightedOp
from rabbet.dialects.npu.whole import BY_ONE, LARGEST, SIGNED, UNSCALED, are_whole, whole_type
from rabbet.passes.npu.rebuilding import emit, rebuilt
from rabbet.passes.preparation.fold_qdq.conversions import limits_of, only_selects, with_limits
from rabbet.passes.preparation.ports import replace_input, returned, set_results
from rabbet.passes.preparation.recover_integers.ranges import Range, arithmetic_range, hull


class Whole(NamedTuple):
    codes: SSAValue
    range: Range


class Propagation:
    def __init__(self, function: FuncOp) -> None:
        self.function = function
        self.known: dict[SSAValue, Whole] = {}
        """For a value as the model has it, the integers that are equal to it."""

    def run(self, input_type: EndType | None) -> None:
        if input_type not in (None, "float32"):
            self._retype_inputs(quantized(input_type, 1))
        for op in list(self.function.body.block.ops):
            if isinstance(op, NpuOp) and not isinstance(op, ConstOp):
                self._visit(op)
        results = returned(self.function)
        set_results(self.function, [self.known[x].codes if x in self.known else x for x in results])

    def _retype_inputs(self, element: Attribute) -> None:
        for index, old in enumerate(self.function.args):
            new, before = tensor_type(shape_of(old), element), element_of(old)
            replace_input(self.function, index, new, lambda codes: ConvertOp(codes, before))  # noqa: B023
            codes = self.function.args[index]
            self.known[codes] = Whole(codes, Range(*code_range(dtype_of(codes))))

    def _visit(self, op: NpuOp) -> None:
        """Readers that stay as they are get the old type back from a conversion."""
        builder = Builder(InsertPoint.before(op))
        if (whole := self._restated(op, builder)) is not None:
            restored = emit(builder, ConvertOp(whole.codes, element_of(op.result)), op)
            self.known[restored] = whole
            Rewriter.replace_op(op, [], [restored])

    def _restated(self, op: NpuOp, builder: Builder) -> Whole | None:
        if not all(map(_stands_for_itself, (*op.operands, op.result))):
            return None
        if isinstance(op, ConvertOp) and op.output.data.multipliers:
            source = self.known[op.input].codes if op.input in self.known else op.input
            return Whole(emit(builder, rebuilt(op, [source])), Range(*map(int, op.bounds())))
        limits = limits_of(op)
        fractional = not are_whole(np.array([limits.min or 0, limits.max or 0]))
        if (
            fractional
            or (limits.multipliers and limits != UNSCALED)
            or self.known.keys().isdisjoint(op.operands)
        ):
            return None
        operands = [whole for x in op.operands if (whole := self.known.get(x) or _constant(x, builder, op))]
        if len(operands) < len(op.operands):
            return None
        if isinstance(op, ConvertOp):
            return _clamped(operands[0], op, builder)
        if only_selects(op) or isinstance(op, ChoosingOp):
            return _clamped(_selection(op, operands, builder), op, builder)
        whole = _arithmetic(op, operands, builder)
        return whole and _clamped(whole, op, builder)


def _stands_for_itself(value: SSAValue) -> bool:
    q = quantization_of(value)
    return (q.scales, q.zero_points) == ((1,), (0,)) and q.storage.kind != "b"


def _constant(value: SSAValue, builder: Builder, reader: NpuOp) -> Whole | None:
    numbers = constant_of(value)
    if numbers is None or not are_whole(numbers):
        return None
    span = Range(int(numbers.min()), int(numbers.max()))
    if max(map(abs, span)) > LARGEST:
        return None
    return Whole(emit(builder, ConstOp(numbers, whole_type(*span, SIGNED)), reader), span)


def _stored_as(codes: SSAValue, element: Attribute, builder: Builder, reader: NpuOp) -> SSAValue:
    if element_of(codes) == element:
        return codes
    numbers = constant_of(codes)
    return emit(builder, ConvertOp(codes, element) if numbers is None else ConstOp(numbers, element), reader)


def _selection(op: NpuOp, operands: Sequence[Whole], builder: Builder) -> Whole:
    span = hull([whole.range for whole in operands] + [Range(0, 0)] * isinstance(op, PadOp))
    element = whole_type(*span) if len(operands) > 1 else element_of(operands[0].codes)
    restated = rebuilt(op, [_stored_as(whole.codes, element, builder, op) for whole in operands], element)
    return Whole(emit(builder, with_limits(restated, Output())), span)


def _arithmetic(op: NpuOp, operands: Sequence[Whole], builder: Builder) -> Whole | None:
    span = arithmetic_range(op, [whole.range for whole in operands])
    if span is None or max(map(abs, span)) > LARGEST:
        return None
    codes = [whole.codes for whole in operands]
    if isinstance(op, WeightedOp):  # the bias has the accumulator's width
        codes[2] = _stored_as(codes[2], whole_type(*span, ("int32", "int64")), builder, op)
    return Whole(emit(builder, rebuilt(op, codes, whole_type(*span), output=OutputAttr(UNSCALED))), span)


def _clamped(whole: Whole, op: NpuOp, builder: Builder) -> Whole:
    """Applies an operator's own limits, and those of its type, where they can be reached."""
    least, most = op.bounds() if isinstance(op, ArithmeticOp) else whole.range
    low, high = (int(min(max(end, least), most)) for end in whole.range)
    if (low, high) == whole.range:
        return whole
    output = Output.scaled_by(BY_ONE, low, high)
    return Whole(emit(builder, ConvertOp(whole.codes, whole_type(low, high), output), op), Range(low, high))
