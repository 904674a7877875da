"""Banking problems in JSON, and an oracle that answers by enumeration and uses none of rabbet's code."""

import itertools
import json
from collections import Counter

import numpy as np

from rabbet.frontend.banking_json import parse_problems


def group(kind, loops, *accesses):
    """Each access is its index, as `"i, j+v"`, or that and the ranges that it unrolls."""
    stated = [(access, {}) if isinstance(access, str) else access for access in accesses]
    listed = [{"index": index.split(", "), "unroll": _ranges(unroll)} for index, unroll in stated]
    return {"kind": kind, "loops": _ranges(loops), "accesses": listed}


def problem(shape, *groups, read=1, write=1, **more):
    return {"name": "m", "shape": shape, "ports": {"read": read, "write": write}, "groups": groups, **more}


def stencil(shape, taps, **more):
    names = "ijk"[: len(shape)]
    loops = {
        name: size - max(tap[axis] for tap in taps)
        for axis, (name, size) in enumerate(zip(names, shape, strict=True))
    }
    accesses = [
        ", ".join(f"{name}+{offset}" for name, offset in zip(names, tap, strict=True)) for tap in taps
    ]
    return problem(shape, group("read", loops, *accesses), **more)


def parsed(stated):
    return parse_problems(json.dumps(stated))[0]


def _ranges(ranges):
    return {name: [0, r, 1] if isinstance(r, int) else list(r) for name, r in ranges.items()}


def random_problem(random, writes=True):
    """Small enough to enumerate, with lanes in lockstep, on loops of their own, and going backwards."""
    rank = random.randint(1, 3)
    groups, shape = [], [1] * rank
    for kind in ["write"] * (writes and random.random() < 0.4) + ["read"] * random.randint(1, 2):
        loops = {
            name: [random.randint(0, 2), random.randint(3, 9), random.choice([1, 1, 2, 3, 4])]
            for name in "ijk"[: random.randint(1, 3)]
        }
        accesses, moves = [], None
        for _ in range(1 if kind == "write" else random.randint(1, 4)):
            if moves is None or random.random() < 0.35:
                moves = [
                    f"{random.choice([1, 1, 1, 2, 4, -1])}*{random.choice(list(loops))}" for _ in range(rank)
                ]
            index = [f"{move}+{random.randint(0, 3) + 8 * move.startswith('-')}" for move in moves]
            index[random.randrange(rank)] += f"+{random.choice([1, 1, 2, 3])}*v"
            accesses.append({"index": index, "unroll": {"v": [0, random.choice([1, 1, 2, 3]), 1]}})
        groups.append({"kind": kind, "loops": loops, "accesses": accesses})
        for index in lanes_of(groups[-1]).values():
            shape = np.maximum(shape, index.max(axis=0) + 1).tolist()
    if random.random() < 0.5:
        shape = [1 << (size - 1).bit_length() for size in shape]
    return problem(shape, *groups, read=random.choice([1, 1, 1, 2, 3]), write=random.choice([1, 1, 2]))


def random_scheme(random, shape):
    kind, words = random.choice(["mod", "mod", "xor", "table"]), int(np.prod(shape))
    if kind == "xor":
        return {"kind": kind, "masks": [random.randrange(words) for _ in range(random.randint(1, 4))]}
    if kind == "table":
        period = [random.randint(1, 5) for _ in shape]
        return {
            "kind": kind,
            "period": period,
            "banks": [random.randrange(12) for _ in range(np.prod(period))],
        }
    terms = [
        {
            "alpha": [random.randint(-3, 9) for _ in shape],
            "block": random.choice([1, 1, 2, 3, 16]),
            "mod": random.randint(1, 8),
        }
        for _ in range(random.randint(1, 2))
    ]
    return {"kind": kind, "terms": terms}


def lanes_of(group):
    """For each (access, lane), its index in every cycle."""
    grids = np.meshgrid(*(np.arange(*bounds) for bounds in group["loops"].values()), 0, indexing="ij")
    *values, zero = (grid.ravel() for grid in grids)
    lanes = {}
    for entry, access in enumerate(group["accesses"]):
        unroll = access.get("unroll", {})
        for lane, point in enumerate(itertools.product(*(range(*bounds) for bounds in unroll.values()))):
            names = dict(zip([*group["loops"], *unroll], [*values, *point], strict=True))
            lanes[entry, lane] = np.stack([zero + eval(text, names) for text in access["index"]], axis=1)
    return lanes


def bank_of(scheme, shape, indices):
    if scheme["kind"] == "table":
        return np.reshape(scheme["banks"], scheme["period"])[tuple((indices % scheme["period"]).T)]
    banks = np.zeros(len(indices), int)
    for term in scheme.get("terms", ()):
        banks = banks * term["mod"] + indices @ term["alpha"] // term["block"] % term["mod"]
    for bit, mask in enumerate(scheme.get("masks", ())):
        banks += np.bitwise_count(np.ravel_multi_index(indices.T, shape) & mask).astype(int) % 2 << bit
    return banks


def bank_count(scheme):
    if scheme["kind"] == "table":
        return max(scheme["banks"]) + 1
    return int(np.prod([term["mod"] for term in scheme.get("terms", ())])) << len(scheme.get("masks", ()))


def heaviest_load(scheme, shape, lanes):
    """The most of these lanes that are ever at one bank."""
    banks = np.array([bank_of(scheme, shape, indices) for indices in lanes])
    return max(((banks == row).sum(axis=0).max() for row in banks), default=0)


def check_answer(stated, answer, broadcast=False):
    """Asserts that a witness wires each read once, overuses no bank, and has the counts that it claims."""
    witness, wired = answer["witness"], Counter()
    assert answer["copies"] == len(witness)
    assert answer["banks"] == sum(bank_count(copy["scheme"]) for copy in witness)
    for number, group in enumerate(stated["groups"]):
        lanes = {(number, *key): indices for key, indices in lanes_of(group).items()}
        for copy in witness:
            served, serves = list(lanes), copy["serves"]
            if group["kind"] == "read":
                served = [
                    id for id in lanes if serves == "all" or list(id) in serves or list(id[:2]) in serves
                ]
                wired.update(served)
                if broadcast:
                    served = {lanes[id].tobytes(): id for id in served}.values()
            load = heaviest_load(copy["scheme"], stated["shape"], [lanes[id] for id in served])
            assert load <= stated["ports"][group["kind"]]
        assert group["kind"] == "write" or all(wired[id] == 1 for id in lanes)
