"""Shortens chains of reshapes and transposes, and hides those that only reorder channels."""

from __future__ import annotations

from typing import TypeGuard

import numpy as np
from xdsl.dialects.builtin import f32
from xdsl.dialects.func import ReturnOp
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter, RewritePattern, op_type_rewrite_pattern

from rabbet.dialects.npu.base import ConstOp
from rabbet.dialects.npu.elementwise import UnaryOp
from rabbet.dialects.npu.integer import LookupOp
from rabbet.dialects.npu.movement import ReshapeOp, TransposeOp
from rabbet.dialects.npu.types import Array, element_of, is_float, quantized, shape_of
from rabbet.dialects.npu.weighted import ConvOp, FullyConnectedOp, Window
from rabbet.passes.npu.rebuilding import emit, moved_alike, rebuilt, reshaped, trace_back, users
from rabbet.passes.preparation.fold_qdq.conversions import is_activation, limits_of
from rabbet.passes.preparation.fold_qdq.weighted import bias_type
from rabbet.passes.preparation.solve_layout.shuffle import Shuffle
from rabbet.passes.preparation.stored_constants import Stored


class HoistUnary(RewritePattern):
    """A function of one element goes ahead of a chain, so that it does not part the chain in two."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: UnaryOp | LookupOp, rewriter: PatternRewriter) -> None:
        source, moves = trace_back(op.input)
        if {type(move) for move in moves} != {ReshapeOp, TransposeOp}:
            return
        if is_float(op.input) != is_float(op.result) or len(limits_of(op).multipliers) > 1:
            return
        if not all(move.result.has_one_use() for move in moves) or ReturnOp in map(type, users(op.result)):
            return
        result = emit(rewriter, rebuilt(op, [source, *op.operands[1:]], shape=shape_of(source)))
        rewriter.replace(op, [], [moved_alike(rewriter, result, moves)])


class MergeChain(RewritePattern):
    """A chain needs one transpose at most, and none if it leaves the elements in order."""

    @op_type_rewrite_pattern
    def match_and_rewrite(self, op: ReshapeOp | TransposeOp, rewriter: PatternRewriter) -> None:
        chain = trace_back(op.result)[1]
        for moves in (chain[start:] for start in range(len(chain))):
            source, shape = moves[0].input, shape_of(op.result)
            if (shuffle := Shuffle.identity(shape_of(source)).then(moves)) is None:
                continue
            orders = [move.order.get_values() for move in moves if isinstance(move, TransposeOp)]
            if shuffle.moves_nothing and (orders or len(moves) > 1 or shape_of(source) == shape):
                moved = source
            elif len(orders) < 2:
                continue
            elif len(orders) == len(moves):
                order = orders[0]
                for later in orders[1:]:
                    order = tuple(order[axis] for axis in later)
                moved = emit(rewriter, TransposeOp(source, order))
            else:
                factors, factor_order = shuffle.as_transpose()
                moved = emit(rewriter, TransposeOp(reshaped(rewriter, source, factors), factor_order))
            rewriter.replace(op, [], [reshaped(rewriter, moved, shape)])
            return


def _channel_order(value: SSAValue, channels: int) -> Array | None:
    """Which channel of its source each channel is, if a chain does no more than reorder them."""
    source, moves = trace_back(value)
    shuffle = Shuffle.identity(shape_of(source)).then(moves)
    return None if shuffle is None else shuffle.within_rows(channels)


def mixes_all_channels(op: object) -> TypeGuard[ConvOp | FullyConnectedOp]:
    return isinstance(op, ConvOp | FullyConnectedOp) and shape_of(op.weights)[-1] == shape_of(op.input)[-1]


def _ends_a_chain(op: Operation) -> TypeGuard[ReshapeOp | TransposeOp]:
    moves = ReshapeOp | TransposeOp
    return isinstance(op, moves) and not all(isinstance(user, moves) for user in users(op.result))


class PermuteInputs(RewritePattern):
    """A layer reads reordered channels, such as a flattened NCHW map, by reordering its weights."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not mixes_all_channels(op):
            return
        shape = shape_of(op.input)
        if (order := _channel_order(op.input, shape[-1])) is None or not (weights := Stored.of(op.weights)):
            return
        input = reshaped(rewriter, trace_back(op.input)[0], shape)
        reordered = weights.take(np.argsort(order), weights.codes.ndim - 1).emit(rewriter)
        rewriter.replace(op, rebuilt(op, [input, reordered, op.bias]))


class PermuteOutputs(RewritePattern):
    """A layer writes reordered channels, such as those of a pixel shuffle, by reordering its filters."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not _ends_a_chain(op):
            return
        source, moves = trace_back(op.result)
        if not mixes_all_channels(layer := source.owner) or len(layer.output.data.multipliers) > 1:
            return
        if not all(move.input.has_one_use() for move in moves):
            return
        order = _channel_order(op.result, shape_of(source)[-1])
        weights, bias = Stored.of(layer.weights), Stored.of(layer.bias)
        if order is None or weights is None or bias is None:
            return
        operands = layer.input, weights.take(order, 0).emit(rewriter), bias.take(order, 0).emit(rewriter)
        result = emit(rewriter, rebuilt(layer, operands))
        rewriter.replace(op, [], [reshaped(rewriter, result, shape_of(op.result))])


class PermuteByConvolution(RewritePattern):
    """Any other channel shuffle is a 1x1 convolution of zeros and ones, which tiles and fuses as one."""

    def match_and_rewrite(self, op: Operation, rewriter: PatternRewriter) -> None:
        if not _ends_a_chain(op):
            return
        source, shape = trace_back(op.result)[0], shape_of(op.result)
        if len(shape) != 4 or shape != shape_of(source) or not (is_float(source) or is_activation(source)):
            return
        if (order := _channel_order(op.result, shape[3])) is None:
            return
        unit = f32 if is_float(source) else quantized(np.int8, 1.0)
        weights = emit(rewriter, ConstOp(np.eye(shape[3])[order, None, None], unit))
        bias = emit(rewriter, ConstOp(np.zeros(shape[3]), bias_type(source, weights)))
        rewriter.replace(op, ConvOp(source, weights, bias, Window(), element_of(source)))
