"""Small tools for passes that rebuild npu operators with other operands, types or layouts."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xdsl.builder import Builder
from xdsl.dialects.builtin import UnknownLoc
from xdsl.ir import Attribute, Operation, SSAValue

from rabbet.dialects.npu.base import NpuOp
from rabbet.dialects.npu.movement import ReshapeOp, TransposeOp
from rabbet.dialects.npu.types import element_of, shape_of, tensor_type


def emit(builder: Builder, op: NpuOp, like: Operation | None = None) -> SSAValue:
    """Inserts an operator, as part of the layer that `like` belongs to."""
    if like is not None and isinstance(op.location, UnknownLoc):
        op.location = like.location
    return builder.insert(op).result


def rebuilt(
    op: NpuOp,
    operands: Sequence[SSAValue],
    element: Attribute | None = None,
    shape: Sequence[int] | None = None,
    **properties: Attribute,
) -> NpuOp:
    """A copy of an operator with other operands, and whatever else is given."""
    result = tensor_type(shape_of(op.result) if shape is None else shape, element or element_of(op.result))
    copy = op.create(operands=operands, result_types=[result], properties={**op.properties, **properties})
    copy.location = op.location
    return copy


def reshaped(builder: Builder, value: SSAValue, shape: Sequence[int]) -> SSAValue:
    return value if shape_of(value) == tuple(shape) else emit(builder, ReshapeOp(value, shape))


def transposed(builder: Builder, value: SSAValue, order: Sequence[int]) -> SSAValue:
    return value if list(order) == sorted(order) else emit(builder, TransposeOp(value, order))


def users(value: SSAValue) -> list[Operation]:
    return [use.operation for use in value.uses]


def trace_back(value: SSAValue) -> tuple[SSAValue, list[ReshapeOp | TransposeOp]]:
    """Where a value comes from, and the reshapes and transposes on the way, first to last."""
    moves: list[ReshapeOp | TransposeOp] = []
    while isinstance(value.owner, ReshapeOp | TransposeOp):
        moves.insert(0, value.owner)
        value = value.owner.input
    return value, moves


def axis_after(move: ReshapeOp | TransposeOp, axis: int) -> int | None:
    """Where an axis of the input ends up, unless it is split or merged."""
    if isinstance(move, TransposeOp):
        return move.order.get_values().index(axis)
    before, after = shape_of(move.input), shape_of(move.result)
    place = math.prod(before[:axis]), before[axis]
    return next((new for new, size in enumerate(after) if (math.prod(after[:new]), size) == place), None)
