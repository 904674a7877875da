"""Patterns that merge or drop operators that only move elements."""

from __future__ import annotations

from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from rabbet.dialects.npu.movement import (
    ConcatOp,
    DepthToSpaceOp,
    PadOp,
    ReshapeOp,
    ResizeOp,
    SliceOp,
    TransposeOp,
)
from rabbet.dialects.npu.types import shape_of


class DropIdleMove(RewritePattern):
    """These operators change nothing if they keep the shape."""

    @op_type_rewrite_pattern
    def match_and_rewrite(
        self, op: ReshapeOp | PadOp | DepthToSpaceOp | ConcatOp, rewriter: PatternRewriter
    ) -> None:
        if op.operands[0].type == op.result.type:
            rewriter.replace(op, [], [op.operands[0]])


class DropIdleResize(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ResizeOp, rewriter: PatternRewriter) -> None:
        if op.input.type != op.result.type:
            return
        if all((op.taps(axis).lower == range(shape_of(op.input)[axis])).all() for axis in (1, 2)):
            rewriter.replace(op, [], [op.input])


class DropWholeSlice(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: SliceOp, rewriter: PatternRewriter) -> None:
        if op.indices() == [range(size) for size in shape_of(op.input)]:
            rewriter.replace(op, [], [op.input])


class MergeReshapes(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ReshapeOp, rewriter: PatternRewriter) -> None:
        if isinstance(first := op.input.owner, ReshapeOp):
            rewriter.replace(op, ReshapeOp(first.input, shape_of(op.result)))


class MergeTransposes(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: TransposeOp, rewriter: PatternRewriter) -> None:
        if isinstance(first := op.input.owner, TransposeOp):
            order = [first.order.get_values()[axis] for axis in op.order.get_values()]
            rewriter.replace(op, TransposeOp(first.input, order))


class TransposeAsReshape(RewritePattern):
    """Moving only axes of size 1 leaves every element where it is."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: TransposeOp, rewriter: PatternRewriter) -> None:
        long_axes = [axis for axis in op.order.get_values() if shape_of(op.input)[axis] > 1]
        if long_axes == sorted(long_axes):
            rewriter.replace(op, ReshapeOp(op.input, shape_of(op.result)))


class MergeSlices(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: SliceOp, rewriter: PatternRewriter) -> None:
        if isinstance(first := op.input.owner, SliceOp):
            pairs = list(zip(first.indices(), op.indices(), strict=True))
            start = [outer[inner.start] for outer, inner in pairs]
            step = [outer.step * inner.step if len(inner) > 1 else 1 for outer, inner in pairs]
            rewriter.replace(op, SliceOp(first.input, start, shape_of(op.result), step))


class SliceOnePiece(RewritePattern):
    """A slice that lies within one piece of a concatenation needs only that piece."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: SliceOp, rewriter: PatternRewriter) -> None:
        if not isinstance(concat := op.input.owner, ConcatOp):
            return
        axis, start = concat.axis.value.data, list(op.start.get_values())
        travel = op.indices()[axis][-1] - start[axis]
        for piece in concat.inputs:
            own = range(shape_of(piece)[axis])
            if start[axis] in own and start[axis] + travel in own:
                rewriter.replace(op, SliceOp(piece, start, shape_of(op.result), op.step.get_values()))
                return
            start[axis] -= len(own)


class MergePads(RewritePattern):
    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: PadOp, rewriter: PatternRewriter) -> None:
        if isinstance(first := op.input.owner, PadOp):
            pairs = list(zip(first.margins(), op.margins(), strict=True))
            before, after = ([inner[side] + outer[side] for inner, outer in pairs] for side in range(2))
            rewriter.replace(op, PadOp(first.input, before, after))


PATTERNS = (
    DropIdleMove(),
    DropIdleResize(),
    DropWholeSlice(),
    MergeReshapes(),
    MergeTransposes(),
    TransposeAsReshape(),
    MergeSlices(),
    SliceOnePiece(),
    MergePads(),
)
