"""A slice of `benchmarks/random_graphs.py`. The seeds are the first ones, not chosen ones."""

import pytest

import rabbet
from tests.support.networks import chain
from tests.support.random_builds import Build, check, random_build
from tests.support.random_graphs import random_graph


@pytest.mark.parametrize("seed", range(36))
def test_a_random_graph_is_bit_exact_and_within_its_budget(seed):
    check(random_build(seed))


def test_a_seed_names_one_graph():
    assert random_graph(1) == random_graph(1) != random_graph(2)


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(275, id="a tensor outlasts a CPU layer beside a dedicated SRAM"),
        pytest.param(303, id="a reader takes some channels of a brick"),
        pytest.param(468, id="a tensor escapes from a cascade that is wide enough for strips"),
        pytest.param(558, id="a concatenation that is filled in place has a channel-wise reader"),
    ],
)
def test_rare_structures(seed):
    check(random_build(seed))


def test_an_unused_memory_keeps_to_the_least_budget():
    model = chain(2)
    check(Build(model, rabbet.compile(model, "ethos-u65-256", sram=1), "speed", 1, False))
