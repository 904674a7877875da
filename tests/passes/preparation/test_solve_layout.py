import numpy as np
import pytest

from tests.support.onnx_models import Net, assert_float_agrees, census, random_cnn


@pytest.mark.parametrize("seed", [*range(10), 28, 317, 325, 342])
def test_an_nchw_network_keeps_only_the_transpose_of_its_input(seed):
    net, model = random_cnn(seed)
    module = assert_float_agrees(model, net.sample())
    transposes = [op for op in module.walk() if op.name == "npu.transpose"]
    assert [op.input for op in transposes] == [transposes[0].parent.args[0]]


def test_an_input_that_is_read_twice_is_transposed_once():
    net = Net()
    x = net.input(1, 3, 5, 6)
    module = assert_float_agrees(net.model(net.Add(x, net.conv(x, 3, 3))), net.sample())
    order = [op.name for op in module.walk() if op.name in ("npu.transpose", "npu.conv", "npu.add")]
    assert order == ["npu.transpose", "npu.conv", "npu.add", "npu.transpose"]


def test_an_activation_after_flattening_does_not_keep_the_transpose():
    net = Net()
    flat = net.Tanh(net.Flatten(net.conv(net.input(1, 1, 5, 6), 1, 3)))
    assert "transpose" not in census(
        assert_float_agrees(net.model(net.Gemm(flat, net.weights(90, 2))), net.sample())
    )


def test_one_transpose_is_not_traded_for_several():
    net = Net()
    x = net.Relu(net.Transpose(net.input(3, 4)))
    model = net.model(net.Tanh(x), net.Neg(x), net.Exp(x))
    assert census(assert_float_agrees(model, net.sample()))["transpose"] == 1


@pytest.mark.parametrize("seed", range(40))
def test_any_chain_of_moves_keeps_its_meaning(seed):
    net = Net(seed=seed)
    factors, shape = [2, 2, 3, 3, 1], (2, 6, 3)
    x = net.input(*shape)
    for _ in range(6):
        match net.rng.integers(5):
            case 0 | 1:
                order = net.rng.permutation(len(shape)).tolist()
                x, shape = net.Transpose(x, perm=order), tuple(shape[axis] for axis in order)
            case 2:
                parts = np.array_split(net.rng.permutation(factors), net.rng.integers(1, 5))
                x = net.Reshape(x, shape := tuple(int(part.prod()) for part in parts))
            case 3:
                x = net.Sub(x, net.ReduceMax(net.Mul(x, net.weights(shape[-1])), axes=[0]))
            case 4:
                x = net.MatMul(x, net.weights(shape[-1], shape[-1]))
    assert_float_agrees(net.model(x), net.sample())
