"""Bankings as JSON. A copy serves whole reads, `[group, access]`, or lanes, `[group, access, lane]`."""

from __future__ import annotations

from itertools import groupby
from typing import Any, Literal

import msgspec

from rabbet.dialects.mem.banking.problem import Problem
from rabbet.dialects.mem.banking.proof import Copy
from rabbet.dialects.mem.banking.schemes import Scheme
from rabbet.errors import RabbetError
from rabbet.passes.banking.area import area_of
from rabbet.passes.banking.descriptions import family_of
from rabbet.passes.banking.solution import Solution


class Witness(msgspec.Struct):
    serves: Literal["all"] | list[tuple[int, ...]]
    scheme: Scheme


class _Answer(msgspec.Struct):
    name: str
    witness: list[Witness]


class _Answers(msgspec.Struct):
    problems: list[_Answer]
    format: Literal[1] = 1


def served_by(problem: Problem, copy: Copy) -> Literal["all"] | list[tuple[int, ...]]:
    reads = sorted(problem.lanes("read"))
    if len(copy.serves) == len(reads):
        return "all"
    served: list[tuple[int, ...]] = []
    for access, lanes in groupby(reads, key=lambda id: id[:2]):
        wired = {tuple(id): id in copy.serves for id in lanes}
        served += [access] if all(wired.values()) else [id for id in wired if wired[id]]
    return served


def to_json(solution: Solution, details: bool) -> dict[str, Any]:
    problem = solution.problem
    witness = [
        {
            "serves": served_by(problem, copy),
            "family": family_of(copy.scheme, problem.shape),
            "scheme": copy.scheme,
        }
        for copy in solution.copies
    ]
    entry = {
        "name": problem.name,
        "copies": len(solution.copies),
        "banks": solution.banks,
        "witness": witness,
    }
    if solution.stalls:
        entry["stalls"] = {"unpadded": solution.stalls[0]._asdict(), "padded": solution.stalls[1]._asdict()}
    if details:
        entry["lower_bound"] = {"copies": solution.least_copies, **solution.least_banks._asdict()}
        entry |= {"optimal": solution.optimal, "reasons": solution.reasons}
        entry["estimated_luts"] = {
            k: round(v) for k, v in area_of(problem, solution.copies)._asdict().items()
        }
    return msgspec.json.decode(msgspec.json.encode(entry), type=dict[str, Any])


def parse(text: str) -> dict[str, list[Witness]]:
    try:
        return {answer.name: answer.witness for answer in msgspec.json.decode(text, type=_Answers).problems}
    except (msgspec.DecodeError, RecursionError) as error:
        raise RabbetError(f"the witnesses are not in the form that --json prints: {error}") from error


def copies_of(problem: Problem, witnesses: dict[str, list[Witness]]) -> list[Copy]:
    if problem.name not in witnesses:
        raise RabbetError("it has no witness")
    reads, copies = problem.lanes("read"), []
    for witness in witnesses[problem.name]:
        prefixes = {()} if witness.serves == "all" else set(witness.serves)
        served = frozenset(id for id in reads if any(id[:length] in prefixes for length in (0, 2, 3)))
        copies.append(Copy(witness.scheme, served))
    return copies
