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

from tests.support.damage import TRIALS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seconds", type=float, default=20, help="of CPU, for each kind of input")
    parser.add_argument("--first", type=int, default=1000)
    arguments = parser.parse_args()
    failures = 0
    for trial in TRIALS:
        outcomes, slowest, deadline = Counter[str](), 0.0, time.process_time() + arguments.seconds
        for seed in count(arguments.first):
            if (started := time.process_time()) > deadline:
                break
            try:
                outcomes["accepted" if trial(np.random.default_rng(seed)) else "refused"] += 1
            except Exception:
                outcomes["FAILED"] += 1
                print(f"{trial.__name__}, seed {seed}: {traceback.format_exc(-2)}", flush=True)
            slowest = max(slowest, time.process_time() - started)
        counts = ", ".join(f"{number:,} {outcome}" for outcome, number in sorted(outcomes.items()))
        print(f"{trial.__name__}: {counts}; slowest {slowest:.2f} s", flush=True)
        failures += outcomes["FAILED"]
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
