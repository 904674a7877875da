"""Feeds random and damaged inputs to the assembler, the disassembler and the weight decoder.

    python -m benchmarks.fuzz [--seconds N] [--first SEED]

Prints the seed of every traceback or stream that does not come back, then each trial's counts.
"""

from __future__ import annotations

import argparse
import time
import traceback
from collections import Counter
from itertools import count

import numpy as np

from benchmarks.sections import Figures, Inputs, timed_table
from tests.support.damage import TRIALS

TITLES = "Input", "Accepted", "Refused", "Failed", "Slowest"
FIRST = 1000


def attempts(trial, first: int, seconds: float) -> tuple[str, int, int, int, str]:
    """A row under `TITLES`."""
    outcomes, slowest, deadline = Counter[str](), 0.0, time.process_time() + seconds
    for seed in count(first):
        if (started := time.process_time()) > deadline:
            break
        try:
            outcomes["Accepted" if trial(np.random.default_rng(seed)) else "Refused"] += 1
        except Exception:
            outcomes["Failed"] += 1
            print(f"{trial.__name__}, seed {seed}: {traceback.format_exc(-2)}", flush=True)
        slowest = max(slowest, time.process_time() - started)
    return trial.__name__.replace("_", " "), *(outcomes[title] for title in TITLES[1:4]), f"{slowest:.2f} s"


def figures(inputs: Inputs) -> Figures:
    yield "trials", timed_table(TITLES, (attempts(trial, FIRST, seconds=6) for trial in TRIALS))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=20, help="of CPU, for each kind of input")
    parser.add_argument("--first", type=int, default=FIRST)
    arguments = parser.parse_args()
    print(timed_table(TITLES, rows := [attempts(t, arguments.first, arguments.seconds) for t in TRIALS]))
    return int(any(failed for *_, failed, _ in rows))


if __name__ == "__main__":
    raise SystemExit(main())
