"""Operators with no single builtin, as from ONNX, run exactly in TFLite Micro or are refused."""

import numpy as np
import pytest
import tflite
from xdsl.dialects.builtin import f32, i8, i32
from xdsl.ir import Block

from rabbet.dialects.cascade.ops import YieldOp
from rabbet.dialects.npu.arithmetic import Rounding
from rabbet.dialects.npu.base import ConstOp, Output, layer_location
from rabbet.dialects.npu.curves import Activation, Curve
from rabbet.dialects.npu.elementwise import ActivateOp, AddOp, ConvertOp, MulOp, SquaredDifferenceOp
from rabbet.dialects.npu.movement import ConcatOp, DepthToSpaceOp, ReshapeOp, ResizeOp, SliceOp, TransposeOp
from rabbet.dialects.npu.pools import AvgPoolOp, MaxPoolOp
from rabbet.dialects.npu.reductions import SoftmaxOp
from rabbet.dialects.npu.sampling import Resampling, Sampling
from rabbet.dialects.npu.types import (
    dtype_of,
    element_of,
    is_float,
    plain_type,
    quantized,
    shape_of,
    tensor_type,
)
from rabbet.dialects.npu.weighted import ConvOp, DepthwiseOp, TransposedConvOp, Window
from rabbet.errors import RabbetError
from rabbet.frontend.tflite import read_model
from rabbet.frontend.tflite.micro import why_not
from rabbet.lowering.npu_to_tflite import ModelWriter, write_layer
from rabbet.sim.oracles.tflite import Micro
from tests.support.tflite_models import Net, random_array

INT8, UINT8, INT16 = quantized(np.int8, 0.05, -7), quantized(np.uint8, 0.04, 120), quantized(np.int16, 2e-4)
SHAPE = 1, 8, 8, 6


def weighted(kind, x, window, element=None, output=None, bias=np.int32):
    rng, shape = np.random.default_rng(0), (1 if kind is DepthwiseOp else 6, *window.size, 6)
    types = (f32, f32) if is_float(x) else (quantized(np.int8, 0.002), plain_type(bias))
    constants = [
        ConstOp(random_array(rng, s, dtype_of(t)), t).result for s, t in zip((shape, [6]), types, strict=True)
    ]
    return kind(x, *constants, window, element or element_of(x), output)


def odd_clamp(x):
    return Output(-0.3, 1.7) if is_float(x) else Output(-20, 90)


SPELLABLE = {
    "uneven padding": lambda x: weighted(ConvOp, x, Window((3, 3), (2, 2), pad=(1, 1, 1, 1))),
    "wide padding": lambda x: weighted(
        DepthwiseOp,
        x,
        Window((2, 3), pad=(3, 0, 1, 4)),
        bias=np.int32 if dtype_of(x) == np.int8 else np.int64,
    ),
    "odd clamp": lambda x: weighted(ConvOp, x, Window(), output=odd_clamp(x)),
    "cropped transposed": lambda x: weighted(
        TransposedConvOp,
        x,
        Window((3, 4), (2, 2), pad=(1, 2, -1, 1)),
        bias=np.int32 if dtype_of(x) == np.int8 else np.int64,
    ),
    "padded maximum": lambda x: MaxPoolOp(x, Window((3, 3), (2, 2), pad=(2, 1, 1, 2))),
    "padded average": lambda x: AvgPoolOp(x, Window((3, 3), (2, 2), pad=(1, 1, 1, 1)), odd_clamp(x)),
    "clamp alone": lambda x: ConvertOp(x, element_of(x), odd_clamp(x)),
    "clamp with no activation": lambda x: SquaredDifferenceOp(x, x, element_of(x), odd_clamp(x)),
    "to uint8": lambda x: ConvertOp(x, UINT8),
    "oblong blocks": lambda x: DepthToSpaceOp(x, (3, 2)),
    "reversal": lambda x: SliceOp(x, (0, 7, 6, 1), (1, 8, 3, 2), (1, -1, -3, 2)),
    "many pieces": lambda x: ConcatOp([x] * 21, 2),
    "identity": lambda x: ReshapeOp(x, SHAPE),
    "tanh to any scale": lambda x: ActivateOp(x, Activation(Curve.TANH), quantized(np.int8, 0.01, 3)),
    "softmax to any scale": lambda x: SoftmaxOp(x, quantized(np.int8, 1 / 255, -128)),
}


def layer(build, element):
    block = Block(arg_types=[tensor_type(SHAPE, element)])
    op = build(block.args[0])
    op.location = layer_location("mine")
    block.add_ops(
        [*(value.owner for value in op.operands if value.owner is not block), op, YieldOp(op.result)]
    )
    op.verify()
    return op, block


def written(block):
    """The layer between flat tensors, as the arena's buffers are."""
    writer, ends = ModelWriter(), (block.args[0], block.last_op.operands[0])
    source, target = (
        writer.add_tensor("end", tensor_type([np.prod(shape_of(v))], element_of(v))) for v in ends
    )
    write_layer(writer, block, [source], target)
    return writer.finish([source], [target])


def assert_runs_exactly(build, element):
    op, block = layer(build, element)
    x = random_array(np.random.default_rng(1), SHAPE, dtype_of(element))
    expected = op.evaluate(*(x if value.owner is block else value.owner.evaluate() for value in op.operands))
    assert why_not(op) is None
    data = written(block)
    np.testing.assert_array_equal(Micro(data).run([x.ravel()])[0], expected.ravel(), strict=True)
    model = read_model(data)
    assert {t for o in model.operators for t in o.inputs + o.outputs} == set(range(len(model.tensors)))


@pytest.mark.parametrize("element", [INT8, INT16, f32], ids=["int8", "int16", "float32"])
@pytest.mark.parametrize("name", SPELLABLE)
def test_extra_builtins_keep_the_result(name, element):
    assert_runs_exactly(SPELLABLE[name], element)


@pytest.mark.parametrize(
    ("element", "build"),
    [
        (UINT8, lambda x: ConvertOp(x, INT16)),
        (UINT8, lambda x: ConvertOp(x, quantized(np.uint8, 0.03, 9))),
        (i8, lambda x: ConvertOp(x, f32)),
        (i32, lambda x: AddOp(x, x, i32, Output(min=0))),
        (INT8, lambda x: weighted(ConvOp, x, Window((3, 3)), INT16)),
        (INT16, lambda x: MulOp(x, x, UINT8)),
        (UINT8, lambda x: ResizeOp(x, (16, 21), Resampling(Sampling.BILINEAR, half_pixel_centers=True))),
    ],
)
def test_changes_of_type(element, build):
    assert_runs_exactly(build, element)


@pytest.mark.parametrize(
    ("element", "build", "reason"),
    [
        (UINT8, lambda x: AddOp(x, x, UINT8), "TFLite Micro has no ADD from uint8 and uint8 to uint8"),
        (i8, lambda x: AddOp(x, x, i8), "no ADD on int8 without a scale"),
        (quantized(np.int16, 1.0, 3), lambda x: MulOp(x, x, INT16), "no MUL on int16 with zero point 3"),
        (
            INT16,
            lambda x: weighted(DepthwiseOp, x, Window()),
            "no DEPTHWISE_CONV_2D from int16 and int8 and int32",
        ),
        (f32, lambda x: ActivateOp(x, Activation(Curve.GELU), f32), "TFLite Micro has no GELU"),
        (INT8, lambda x: MulOp(x, x, INT8, Output(rounding=Rounding.TRUNCATE)), "with truncate rounding"),
        (INT8, lambda x: AddOp(x, x, INT8, Output(multipliers=(3,), shifts=(2,))), "with a given factor"),
        (INT8, lambda x: AvgPoolOp(x, Window((3, 3), pad=(2, 0, 0, 0))), r"not \[2, 0, 0, 0\]"),
        (INT8, lambda x: MaxPoolOp(x, Window((2, 2), dilation=(1, 2))), r"this window's is \[1, 2\]"),
        (
            INT8,
            lambda x: ResizeOp(x, (9, 9), Resampling(Sampling.BILINEAR, rounds_positions=True)),
            "position",
        ),
        (UINT8, lambda x: TransposeOp(x, (3, 2, 1, 0)), "no TRANSPOSE from uint8"),
    ],
)
def test_a_refusal_names_layer_rule_and_value(element, build, reason):
    with pytest.raises(RabbetError, match=f"layer 'mine': it cannot run on the CPU: .*{reason}"):
        written(layer(build, element)[1])


def test_buffers_are_aligned_in_the_file():
    net = Net()
    data = net.finish(net.depthwise(net.conv(net.input((1, 5, 5, 3)), 5, 3)))
    model, start = tflite.Model.GetRootAs(data), np.frombuffer(data, np.uint8).ctypes.data
    offsets = [model.Buffers(i).DataAsNumpy().ctypes.data - start for i in range(1, model.BuffersLength())]
    assert [offset % 16 for offset in offsets] == [0] * 4
