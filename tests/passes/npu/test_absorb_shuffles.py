"""`absorb-shuffles` changes no bit, whatever reads a shuffle."""

import pytest

from rabbet.passes.npu.absorb_shuffles import AbsorbShuffles
from tests.support.rewrites import assert_compiles_exactly, rewritten_exactly, shuffled
from tests.support.tflite_models import Net


def channels(net, x, start, stop):
    return net.slice(x, (0, 0, 0, start), (*net.shape(x)[:3], stop - start))


def transposes(outline):
    return sum(name == "transpose" for name, _ in outline)


def test_a_stage_of_shufflenet_keeps_no_shuffle():
    net = Net(1)
    x = net.input((1, 6, 6, 24))
    for _ in range(4):
        branch = net.conv(net.depthwise(net.conv(channels(net, x, 12, 24), 12)), 12)
        x = shuffled(net, net.concat([channels(net, x, 0, 12), branch], 3), 2)
    model = net.finish(net.conv(net.depthwise(x, stride=2), 8), net.conv(x, 8))
    before, after = rewritten_exactly(model, AbsorbShuffles())
    assert (transposes(before), transposes(after)) == (4, 0)
    assert_compiles_exactly(model)


STEPS = [
    lambda net, x, _: shuffled(net, x, 2),
    lambda net, x, _: shuffled(net, x, 3),
    lambda net, x, other: net.concat([channels(net, x, 1, 6), channels(net, other, 5, 12)], 3),
    lambda net, x, _: net.depthwise(x),
    lambda net, x, _: net.pool("MAX_POOL_2D", x, 2, 1, "SAME"),
    lambda net, x, _: net.binary("ADD", x, net.constant((1, 1, 1, 12))),
    lambda net, x, _: net.binary("MUL", x, x),
    lambda net, x, other: net.binary("ADD", x, other),
    lambda net, x, _: net.conv(x, 12, groups=2),
    lambda net, x, _: net.conv(x, 12, 3),
]


@pytest.mark.parametrize("first", range(0, 120, 40))
def test_random_graphs_keep_their_results(first):
    removed = kept = 0
    for seed in range(first, first + 40):
        net = Net(seed)
        values = [shuffled(net, net.input((1, 3, 3, 12)), 4)]
        for step in net.rng.integers(len(STEPS), size=4):
            values.append(STEPS[step](net, values[-1], int(net.rng.choice(values))))
        side = net.fully_connected(net.mean(int(net.rng.choice(values)), (1, 2)), 5)
        model = net.finish(net.conv(values[-1], 4) if seed % 4 else values[-1], side)
        before, after = map(transposes, rewritten_exactly(model, AbsorbShuffles()))
        removed, kept = removed + before - after, kept + after
    assert removed > 10 and kept > 10
