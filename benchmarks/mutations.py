"""Damages small models, IR and compiled files, and counts crashes, hangs and wrong results.

    python -m benchmarks.mutations [--count N] [--first SEED] [KIND ...]

Each mutant is compiled and run in a process of its own, with limits on memory and time. Prints the
seed of each failure, then the counts. A warning counts as a crash, since the library prints nothing.
"""

from __future__ import annotations

import argparse
import multiprocessing
import os
import re
import resource
import signal
import tempfile
import traceback
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

import rabbet
from rabbet.dialects.npu.types import Array
from tests.support.mutations import KINDS, Mutant, mutant_of, onnx_corpus, tflite_corpus

MEMORY_BYTES, CPU_SECONDS, WALL_SECONDS = 4 << 30, 5, 120
FAILURES = "CRASH", "HANG", "WRONG"

Outcome = tuple[str, str]
"""A word to count, and the details."""


def outcomes(mutant: Mutant, path: Path) -> Iterator[Outcome]:
    """What to report if the process ends here. The last is final."""
    yield "CRASH", "the process died"
    try:
        if mutant.target is None:
            rabbet.run(path)
            yield "ran", ""
            return
        compiled = rabbet.compile(path, mutant.target)
        if not compiled.data:
            compiled.c_files()
            yield "compiled to C", ""
            return
    except rabbet.RabbetError as error:
        yield "refused", str(error)
        return
    yield "no reference", "it aborts"
    try:
        result = rabbet.run(compiled, check=None if mutant.suffix == ".mlir" else path, runs=2)
    except rabbet.RabbetError as error:
        if re.search("cannot (run|load) the model|can be simulated", error.message):
            yield "no reference", str(error)
        else:  # IR may say anything that the verifiers cannot tell from what was meant
            yield "caught by the simulator" if mutant.suffix == ".mlir" else "WRONG", str(error)
    else:
        if result.passed is False and any(map(_is_saturated, result.outputs)):
            yield "int32 overflow", "rabbet saturates where the references wrap"
        else:
            yield {None: "ran", True: "exact", False: "WRONG"}[result.passed], str(result.checks)


def _is_saturated(output: Array) -> bool:
    return output.dtype == np.int32 and bool(np.isin(output, [-(2**31), 2**31 - 1]).any())


def _attempt(mutant: Mutant, path: Path, parent: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the references' own complaints
    warnings.simplefilter("error")

    def give_up(*_: object) -> None:
        parent.send(("HANG", "".join(traceback.format_stack(limit=6)[:-1])))
        os._exit(0)

    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
    try:
        for outcome in outcomes(mutant, path):
            parent.send(outcome)
    except Exception:
        parent.send(("CRASH", traceback.format_exc(-4, chain=False)))


def judge(mutant: Mutant, folder: Path) -> Outcome:
    path, context = folder / f"mutant{mutant.suffix}", multiprocessing.get_context("fork")
    path.write_bytes(mutant.data)
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_attempt, args=(mutant, path, sender))
    process.start()
    sender.close()
    outcome = receiver.recv()
    with suppress(EOFError):
        while receiver.poll(WALL_SECONDS):
            outcome = receiver.recv()
        process.kill()
        outcome = "HANG", f"outside Python, after {outcome}"
    process.join()
    return outcome


def _import_everything(folder: Path) -> None:
    """Once here, rather than in each child."""
    for suffix, model in ((".tflite", tflite_corpus()[-1]), (".onnx", onnx_corpus()[-1])):
        (path := folder / f"intact{suffix}").write_bytes(model)
        rabbet.compile(path, "host").c_files()
        assert rabbet.run(rabbet.compile(path, "ethos-u55-128"), check=path).passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kinds", nargs="*", metavar="KIND", help=", ".join(KINDS))
    parser.add_argument("--count", type=int, default=1000, help="of each kind")
    parser.add_argument("--first", type=int, default=0)
    arguments = parser.parse_args()
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        _import_everything(Path(folder))
        for kind in arguments.kinds or KINDS:
            counts = Counter[str]()
            for seed in range(arguments.first, arguments.first + arguments.count):
                word, details = judge(mutant_of(kind, seed), Path(folder))
                counts[word] += 1
                if word in FAILURES:
                    failures += 1
                    print(f"{word} {kind} {seed}: {details}", flush=True)
            print(f"{kind}:", ", ".join(f"{n:,} {word}" for word, n in counts.most_common()), flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
