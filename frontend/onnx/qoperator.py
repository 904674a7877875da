"""Rewrites QOperator nodes as what defines them: dequantise, compute in float, quantise."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from onnx import NodeProto, helper

from rabbet.errors import RabbetError
from rabbet.frontend.onnx.graph import node_name


@dataclass(frozen=True)
class _Form:
    """Positions among a node's inputs. A scale and a zero point follow each operand."""

    plain: str
    operands: tuple[int, ...]
    output_scale: int
    bias: int | None = None


FORMS = {
    "QLinearConv": _Form("Conv", (0, 3), 6, bias=8),
    "QLinearMatMul": _Form("MatMul", (0, 3), 6),
    "QGemm": _Form("Gemm", (0, 3), 7, bias=6),
    "QLinearAdd": _Form("Add", (0, 3), 6),
    "QLinearMul": _Form("Mul", (0, 3), 6),
    "QLinearConcat": _Form("Concat", (), 0),
    **{
        f"QLinear{plain}": _Form(plain, (0,), 3)
        for plain in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "ReduceMean", "Sigmoid", "Softmax")
    },
}


_ORIGIN = "rabbet.operator"


def operator_name(node: NodeProto) -> str:
    """The operator in the user's model that a node is, or is a part of."""
    origins = (entry.value for entry in node.metadata_props if entry.key == _ORIGIN)
    return str(next(origins, node.op_type))


def expand_qoperator(node: NodeProto) -> list[NodeProto]:
    """The QDQ nodes that mean the same, under the node's name. Any other node stands for itself."""
    if (form := FORMS.get(node.op_type)) is None or node.domain not in ("", "com.microsoft"):
        return [node]
    name, inputs = node_name(node), [*node.input, *[""] * 9]
    attributes = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
    nodes: list[NodeProto] = []

    def add(op_type: str, *operands: str, **attributes: Any) -> str:
        result = f"{node.output[0]}/{op_type}{len(nodes)}"
        nodes.append(helper.make_node(op_type, operands, [result], name, **attributes))
        nodes[-1].metadata_props.add(key=_ORIGIN, value=node.op_type)
        return result

    weight_axis = 0 if form.plain == "Conv" or attributes.get("transB") else -1
    operands = [
        add("DequantizeLinear", *inputs[at : at + 3], axis=weight_axis if at else -2)
        for at in form.operands or range(2, len(node.input), 3)
    ]
    if form.bias is not None and inputs[form.bias]:
        operands.append(add("DequantizeLinear", inputs[form.bias], add("Mul", inputs[1], inputs[4]), axis=-1))
    if form.plain == "Gemm":
        attributes["beta"] = attributes.get("alpha", 1.0)  # QGemm adds its bias before it scales
    if attributes.pop("channels_last", 0):
        raise RabbetError("channels_last comes from onnxruntime's optimiser; use the model before that", name)
    attributes.pop("opset", None)  # QLinearSoftmax repeats the model's
    result = add(form.plain, *operands, **attributes)
    if inputs[form.output_scale]:
        scale, zero_point = inputs[form.output_scale : form.output_scale + 2]
        if not zero_point:
            raise RabbetError(f"{node.op_type} has no output zero point; quantise the model as QDQ", name)
        add("QuantizeLinear", result, scale, zero_point, axis=-2)
    nodes[-1].output[0] = node.output[0]
    return nodes
