"""Custom operators in both model formats: a square, which `npu` can state, and a median, which it cannot."""

from xdsl.ir import SSAValue

from acme.median import MedianOp
from rabbet.dialects.npu.elementwise import MulOp
from rabbet.frontend.onnx import node as onnx
from rabbet.frontend.tflite import node as tflite


@onnx.imports("com.acme.Square")
def square_from_onnx(node: onnx.Node) -> SSAValue:
    return node.mul(node.input(), node.input())


@tflite.imports("CUSTOM AcmeSquare")
def square_from_tflite(node: tflite.Node) -> SSAValue:
    return node.add(MulOp(node.input(), node.input(), node.element))


@onnx.imports("com.acme.Median")
def median_from_onnx(node: onnx.Node) -> SSAValue:
    return node.emit(MedianOp(node.input()))


@tflite.imports("CUSTOM AcmeMedian")
def median_from_tflite(node: tflite.Node) -> SSAValue:
    return node.add(MedianOp(node.input()))
