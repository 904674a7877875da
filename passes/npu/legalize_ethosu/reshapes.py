"""Keeps the reshapes that bring operators to the hardware's rank from standing in the way of fusion."""

from __future__ import annotations

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from rabbet.dialects.npu.base import NpuOp
from rabbet.dialects.npu.integer import LookupOp
from rabbet.dialects.npu.maps import is_map
from rabbet.dialects.npu.movement import ReshapeOp
from rabbet.dialects.npu.types import element_of, shape_of


class LookUpBeforeReshape(RewritePattern):
    """`lookup(reshape(kernel))` becomes `reshape(lookup(kernel))`, so that the kernel applies the table."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: LookupOp, rewriter: PatternRewriter) -> None:
        if not (isinstance(reshape := op.input.owner, ReshapeOp) and op.input.has_one_use()):
            return
        source = reshape.input
        if isinstance(source.owner, NpuOp) and source.has_one_use() and is_map(shape_of(source)):
            lookup = LookupOp(source, op.table, element_of(op.result))
            lookup.attributes |= op.attributes
            rewriter.replace(op, [lookup, ReshapeOp(lookup.result, shape_of(op.result))])
