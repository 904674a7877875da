"""Pruning channels and trimming windows change no result."""

import numpy as np
import pytest

from rabbet.dialects.npu.types import quantization_of
from rabbet.passes.npu.prune_channels import PruneChannels
from rabbet.passes.npu.trim_windows import TrimWindows
from tests.support.rewrites import assert_compiles_exactly, rewritten_exactly
from tests.support.tflite_models import Net

STORAGES = np.int8, np.int8, np.int16, np.uint8


def parameters(net):
    """The weights of the last operator, their zero point, and its bias."""
    _, weights, bias = (net.model.tensors[index] for index in net.model.operators[-1].inputs)
    return weights.data, quantization_of(weights.element).zero_points[0], bias.data


def decayed(net, x, channels, size=1, activation="RELU"):
    """A convolution with outputs of no weights, outputs that never pass zero, and inputs that it ignores."""
    y = net.conv(x, channels, size, padding=net.rng.choice(["SAME", "VALID"]), activation=activation)
    weights, zero, bias = parameters(net)
    weights[net.rng.random(channels) < 0.4] = zero
    weights[..., net.rng.random(weights.shape[3]) < 0.2] = zero
    bias *= 20
    bias[net.rng.random(channels) < 0.2] = -(2**29)
    return y


def decayed_network(seed):
    net = Net(seed, STORAGES[seed % 4])
    rng = net.rng

    def residual(x):
        other = net.conv(decayed(net, x, 12), net.shape(x)[3])
        return net.binary(rng.choice(["ADD", "SUB", "MUL"]), x, other)

    steps = [
        lambda x: decayed(net, x, int(rng.integers(2, 30)), min(int(rng.integers(1, 3)), *net.shape(x)[1:3])),
        lambda x: net.depthwise(x, activation=rng.choice(["NONE", "RELU"])),
        lambda x: net.depthwise(x, 1, multiplier=2),
        lambda x: net.pool(rng.choice(["MAX_POOL_2D", "AVERAGE_POOL_2D"]), x, 2, 1, "SAME"),
        lambda x: net.binary("ADD", x, net.constant((1, 1, 1, rng.choice([1, net.shape(x)[3]])))),
        lambda x: net.binary("MUL", x, net.mean(x, (1, 2), keep=True)),
        lambda x: net.unary("TANH", x),
        lambda x: net.pad(x, [(0, 0), (1, 0), (0, 1), (0, int(rng.random() < 0.2))]),
        lambda x: net.resize("RESIZE_NEAREST_NEIGHBOR", x, (5, 6)),
        lambda x: net.concat([x, x], int(rng.integers(1, 4))),
        lambda x: net.transpose(x, (0, 2, 1, 3)),
        lambda x: net.transposed_conv(x, 6, 2, 1),
        residual,
    ]
    tensors = [decayed(net, net.input((1, 7, 6, 3)), 24, 3)]
    for _ in range(5):
        tensors.append(steps[rng.integers(len(steps))](tensors[-1]))
    last = net.fully_connected(net.mean(tensors[-1], (1, 2)), 4) if seed % 3 else net.conv(tensors[-1], 4, 3)
    return net.finish(last, *[tensors[2]] * (seed % 5 == 0))


def test_random_networks_keep_their_results():
    narrowed = set()
    for seed in range(80):
        before, after = rewritten_exactly(decayed_network(seed), PruneChannels(1 + 3 * (seed % 2)))
        narrowed |= {old[0] for old, new in zip(before, after, strict=True) if new != old}
    assert narrowed >= {"conv", "depthwise", "add", "mul", "activate", "max_pool", "avg_pool", "mean"}
    assert narrowed >= {"pad", "resize", "concat", "transpose", "reshape"}


@pytest.mark.parametrize("seed", [0, 1, 2, 4, 5, 6])
def test_the_compiled_file_is_exact(seed):
    assert_compiles_exactly(decayed_network(seed))


def constant_channels(bias, size):
    """Channels 5 to 19 hold `bias` after a ReLU, and feed a window of `size`."""
    net = Net(1)
    x = net.conv(net.input((1, 4, 4, 3)), 20, activation="RELU")
    weights, _, biases = parameters(net)
    weights[5:], biases[5:] = 0, bias
    return net.finish(net.conv(x, 2, size))


@pytest.mark.parametrize(
    ("bias", "size", "multiple", "left"),
    [(9000, 1, 1, 5), (9000, 1, 8, 8), (9000, 1, 32, 20), (-9000, 3, 1, 5), (9000, 3, 1, 20)],
)
def test_a_constant_goes_unless_it_differs_from_the_padding(bias, size, multiple, left):
    _, after = rewritten_exactly(constant_channels(bias, size), PruneChannels(multiple))
    assert after == [("conv", (1, 4, 4, left)), ("conv", (1, 4, 4, 2))]


def test_a_constant_stays_if_the_bias_cannot_hold_it():
    net = Net(1)
    x = net.conv(net.input((1, 1, 1, 3)), 2, activation="RELU")
    weights, _, bias = parameters(net)
    weights[1], bias[1] = 0, 9000
    y = net.conv(x, 1)
    weights, _, bias = parameters(net)
    weights[:], bias[:] = 127, 2**31 - 1
    before, after = rewritten_exactly(net.finish(y), PruneChannels())
    assert after == before


def test_trimmed_windows_keep_their_results():
    for seed in range(60):
        net = Net(seed, STORAGES[seed % 4])
        size, stride, dilation = (net.rng.integers(1, most, 2).tolist() for most in (9, 4, 3))
        x = net.input((1, *net.rng.integers(1, 5, 2), 3))
        pooled = net.pool("MAX_POOL_2D", x, size, stride, "SAME")
        filtered = net.depthwise(x, size, stride, dilation)
        convolved = net.conv(x, 2, size, stride, dilation)
        weights, zero, _ = parameters(net)
        weights[:, : seed % 3] = weights[:, :, -1] = zero
        model = net.finish(pooled, filtered, convolved)
        rewritten_exactly(model, TrimWindows())
        if seed < 3:
            assert_compiles_exactly(model)
