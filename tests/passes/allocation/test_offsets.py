import random
from itertools import combinations

import pytest

from benchmarks.allocation import read_problem
from rabbet.dialects.mem.liveness import separations_of
from rabbet.passes.allocation.offsets import assign_offsets
from tests.support.allocation import chain, jigsaw, least_height, scattered, shares_a_byte, solid, tight_chain


def allocate(lifetimes, goal, effort=1, sizes=None):
    """The end of each buffer, once the offsets are known to be valid."""
    sizes = sizes or [life.size for life in lifetimes]
    offsets = assign_offsets(sizes, separations_of(lifetimes), goal, effort)
    assert all(offset >= 0 and offset % 16 == 0 for offset in offsets)
    assert not shares_a_byte(lifetimes, offsets)
    return [offset + size for offset, size in zip(offsets, sizes, strict=True)]


def test_the_byte_check_sees_an_overlap():
    pair = [solid(32, 0, 1), solid(32, 1, 2)]
    assert shares_a_byte(pair, [0, 31])
    assert not shares_a_byte(pair, [0, 32])


def test_nothing_to_place():
    assert assign_offsets([], [], 0) == []


def test_buffers_that_never_meet_all_start_at_zero():
    assert assign_offsets([64, 0, 48], [{}, {}, {}], 16) == [0, 0, 0]


@pytest.mark.parametrize("seed", range(12))
def test_live_bytes_never_meet(seed):
    chance = random.Random(seed)
    lifetimes = chain(chance, 8) if seed % 2 else scattered(chance, 40, 30)
    unhurried = max(allocate(lifetimes, 1 << 30))
    assert max(allocate(lifetimes, chance.randrange(unhurried))) <= unhurried


def test_tiny_problems_get_the_least_height():
    improved = 0
    for seed in range(300):
        chance = random.Random(seed)
        lifetimes = scattered(chance, chance.randint(3, 6), 6)
        sizes = [life.size + chance.choice((0, 0, 8, 48)) for life in lifetimes]
        least = least_height(sizes, separations_of(lifetimes))
        for goal in (least, least - 1, 0):
            assert max(allocate(lifetimes, goal, sizes=sizes)) == least, (seed, goal)
        improved += max(allocate(lifetimes, 1 << 30, sizes=sizes)) > least
    assert improved > 50


@pytest.mark.parametrize("seed", range(3))
def test_a_long_chain_with_no_byte_to_spare_fits(seed):
    assert max(allocate(tight_chain(random.Random(seed), 4096, 400), 4096)) == 4096


def test_an_overflow_stays_where_it_cannot_be_avoided():
    lifetimes = tight_chain(random.Random(0), 4096, 60)
    ends = allocate([*lifetimes, solid(16, 60, 61)], 4096)
    assert [end for end in ends if end > 4096] == [4096 + 16]


@pytest.mark.parametrize("seed", range(4))
def test_a_dense_jigsaw_fits_with_more_effort(seed):
    assert max(allocate(jigsaw(random.Random(seed), 8192, 150), 8192, effort=30)) == 8192


def test_offsets_are_the_same_on_every_run():

    lifetimes = jigsaw(random.Random(1), 8192, 150)
    random.seed(1)
    first = allocate(lifetimes, 8192, effort=3)
    random.seed(2)
    assert allocate(lifetimes, 8192, effort=3) == first


@pytest.mark.parametrize("name", "ABCGHJK")
def test_minimalloc_problems_fit(shared, name):
    """The quicker ones. `python -m benchmarks allocation` runs all eleven."""
    lifetimes = read_problem(shared / "allocation" / f"{name}.1048576.csv")
    offsets = assign_offsets([life.size for life in lifetimes], separations_of(lifetimes), 1 << 20, 40)
    placed = [(life, offset, offset + life.size) for life, offset in zip(lifetimes, offsets, strict=True)]
    assert all(0 <= start < stop <= 1 << 20 for _, start, stop in placed)
    for (a, a_start, a_stop), (b, b_start, b_stop) in combinations(placed, 2):
        assert a.last < b.first or b.last < a.first or a_stop <= b_start or b_stop <= a_start
