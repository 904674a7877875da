import random

import msgspec
import numpy as np
import pytest
from xdsl.utils.exceptions import VerifyException

from rabbet.dialects.mem.banking import proof
from rabbet.dialects.mem.banking.offsets import offsets
from rabbet.dialects.mem.banking.phases import phases
from rabbet.dialects.mem.banking.proof import Copy, find_collision, prove, reach
from rabbet.dialects.mem.banking.schemes import Modular, Scheme, Swizzle, Table, Term
from tests.support import banking
from tests.support.banking import group, parsed, problem, stencil


def cases(seed, count):
    rng = random.Random(seed)
    for _ in range(count):
        stated = banking.random_problem(rng)
        described = banking.random_scheme(rng, stated["shape"])
        yield stated, described, parsed(stated), msgspec.convert(described, Scheme)


@pytest.mark.parametrize("joint_cells", [proof.JOINT_CELLS, 0], ids=["all teams at once", "a few at a time"])
def test_a_collision_is_found_just_when_enumeration_finds_one(monkeypatch, joint_cells):
    monkeypatch.setattr(proof, "JOINT_CELLS", joint_cells)
    for stated, described, memory, scheme in cases(joint_cells, 200):
        for listed, lanes in zip(stated["groups"], memory.groups, strict=True):
            load = banking.heaviest_load(described, memory.shape, banking.lanes_of(listed).values())
            assert find_collision(scheme, memory.shape, lanes, load) is None
            if load > 1:
                collision = find_collision(scheme, memory.shape, lanes, load - 1)
                assert all(0 <= c < trips for c, trips in zip(collision.counters, lanes.trips, strict=True))
                indices = collision.group.indices(np.array([collision.counters]))[0]
                assert banking.bank_of(described, memory.shape, indices).tolist() == [collision.bank] * load


def test_each_lane_reaches_the_banks_that_enumeration_gives():
    for stated, described, memory, scheme in cases(1, 100):
        expected = {
            (number, *key): sorted(set(banking.bank_of(described, memory.shape, indices).tolist()))
            for number, listed in enumerate(stated["groups"])
            for key, indices in banking.lanes_of(listed).items()
        }
        assert reach(memory, Copy(scheme, frozenset(memory.lanes("read")))) == expected


def test_no_two_words_share_a_bank_and_an_offset():
    for _, _, memory, scheme in cases(2, 300):
        index, layout = list(np.indices(memory.shape)), offsets(scheme, memory.shape)
        offset = layout.of(index) + 0 * index[0]
        assert 0 <= offset.min() <= offset.max() < layout.words
        assert len(np.unique(scheme.bank(index, memory.shape) * layout.words + offset)) == memory.words


@pytest.mark.parametrize(
    "scheme",
    [
        lambda side: Modular((Term((1, 3), 2, 4), Term((0, 1), 1, 3))),
        lambda side: Modular((Term((1, 0), 3, 3), Term((0, 1), side, 2))),
        lambda side: Table((2, 3), (0, 1, 2, 3, 4, 5)),
        lambda side: Swizzle((side + 2, 2 * side + 1)),
        lambda side: Swizzle((side * side // 3, side * side // 3 * 2)),
    ],
)
def test_the_proof_examines_no_more_cycles_of_a_huge_array_than_of_a_small_one(scheme):
    def examined(side):
        memory = parsed(stencil([side, side], [(0, 0), (0, 1), (1, 0), (2, 2)]))
        return len(phases(scheme(side), memory.shape, memory.groups[0]))

    assert examined(2**20) == examined(4096) == examined(64)


def test_a_collision_at_the_far_end_of_a_huge_array_is_found():
    memory = parsed(stencil([2**30], [(0,), (1,)]))
    # Only a carry into the top bit flips both of these bits.
    collision = find_collision(Swizzle((2**29 + 1,)), memory.shape, memory.groups[0], 1)
    assert collision.counters == (2**29 - 1,)


def test_a_scheme_for_lanes_in_lockstep_fails_once_they_drift():
    window = {"p": 5, "q": 5}
    together = group("read", {"d": (0, 20, 4), "r": 8, "c": 8}, ("d+l, r+p, c+q", {"l": 4, **window}))
    loops = {f"{name}{lane}": (lane, 20, 4) if name == "d" else 8 for lane in range(4) for name in "drc"}
    apart = group("read", loops, *((f"d{lane}, r{lane}+p, c{lane}+q", window) for lane in range(4)))

    def verify(reads):
        memory = parsed(problem([20, 12, 12], reads))
        prove(memory, [Copy(Modular((Term((25, 5, 1), 1, 100),)), frozenset(memory.lanes("read")))])

    verify(together)
    with pytest.raises(VerifyException, match=r"access 0.* and the read .*access \d.* collide .* when d0 = "):
        verify(apart)
