"""A custom operator, `x * x`, in both model formats."""

from xdsl.ir import SSAValue

from rabbet.dialects.npu.elementwise import MulOp
from rabbet.frontend.onnx import node as onnx
from rabbet.frontend.tflite import node as tflite


@onnx.imports("com.acme.Square")
def square_from_onnx(node: onnx.Node) -> SSAValue:
    return node.mul(node.input(), node.input())


@tflite.imports("CUSTOM AcmeSquare")
def square_from_tflite(node: tflite.Node) -> SSAValue:
    return node.add(MulOp(node.input(), node.input(), node.element))
