"""Matrix products. One with constant weights is a fully connected layer."""

from __future__ import annotations

from xdsl.dialects.builtin import f32, i32
from xdsl.ir import SSAValue

from rabbet.dialects.npu.matmul import MatMulOp
from rabbet.dialects.npu.types import element_of, shape_of
from rabbet.dialects.npu.whole import UNSCALED
from rabbet.frontend.onnx.node import Node, imports


@imports("MatMul")
def matmul(node: Node) -> SSAValue:
    return _product(node, node.input(0), node.input(1))


@imports("Gemm")
def gemm(node: Node) -> SSAValue:
    lhs, rhs = (
        node.transpose(node.input(index), (1, 0)) if node.attribute(flag, 0) else node.input(index)
        for index, flag in enumerate(("transA", "transB"))
    )
    result, alpha, beta = _product(node, lhs, rhs), node.attribute("alpha", 1.0), node.attribute("beta", 1.0)
    if alpha != 1:
        result = node.mul(result, alpha)
    if (addend := node.optional(2)) is None:
        return result
    return node.add(result, addend if beta == 1 else node.mul(addend, beta))


def _product(node: Node, lhs: SSAValue, rhs: SSAValue) -> SSAValue:
    if len(shape_of(rhs)) == 1:
        column = _product(node, lhs, node.reshape(rhs, (-1, 1)))
        return node.reshape(column, shape_of(column)[:-1])
    if len(shape_of(lhs)) == 1:
        row = _product(node, node.reshape(lhs, (1, -1)), rhs)
        return node.reshape(row, (*shape_of(row)[:-2], shape_of(row)[-1]))
    if element_of(lhs) == element_of(rhs) == i32:
        # ONNX leaves an overflow open, and here it saturates.
        rank = max(len(shape_of(lhs)), len(shape_of(rhs)))
        return node.emit(MatMulOp(node.with_rank(lhs, rank), node.with_rank(rhs, rank), i32, UNSCALED))
    if len(shape_of(rhs)) == 2 and node.known(rhs) is not None:
        return node.dense(lhs, node.transpose(rhs, (1, 0)))
    return node.emit(MatMulOp(*node.aligned(lhs, rhs), f32))
