"""The gap9 target beside Deeploy, and on every shared model. docs/gap9.md explains the figures.

python -m benchmarks.gap9 traffic | instructions | sweep [--cflags FLAGS] [NAME...]
"""

from __future__ import annotations

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean

import rabbet
from rabbet.sim.arrays import read_batch
from rabbet.sim.folder import Folder
from tests.support import deeploy
from tests.support.gap9 import DEEPLOY_FIGURES, built, mac_ratio, mlperf_case

SHARED = deeploy.FOLDER.parent


def compile_seconds(model: Path, l1: int, output: Path) -> float:
    """The CPU time of the whole command, at best of three."""
    command = ["rabbet", "compile", model, "--target", "gap9", "--l1", str(l1), "-o", output]

    def once() -> float:
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return float(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)

    return min(once() for _ in range(3))


def traffic(scratch: Path) -> None:
    print(
        "| Case | `--l1` | DMA bytes | Deeploy's | Transfers | Deeploy's"
        " | L2 arena | Deeploy's | MACs | Compile |"
    )
    print("|---" * 10 + "|")
    for l1 in (64000, 16000, 8000):
        ratios = []
        for name, theirs in DEEPLOY_FIGURES.items():
            case, output = mlperf_case(name), scratch / f"{name}{l1}"
            seconds, folder = compile_seconds(case.model, l1, output), Folder(output, None, {"CFLAGS": "-O1"})
            assert case.errors(folder.run(read_batch(case.inputs, folder.inputs).runs[0])) == 0
            moved, transfers = folder.counters["dma_bytes"], folder.counters["dma_transfers"]
            their_bytes, their_transfers = (
                (f"{n:,}" for n in theirs.traffic[l1]) if l1 in theirs.traffic else "--"
            )
            ratios += [moved / theirs.traffic[l1][0]] if l1 in theirs.traffic else []
            print(
                f"| {name} | {l1} | {moved:,} | {their_bytes} | {transfers} | {their_transfers}"
                f" | {folder.manifest.memory['arena']:,} | {theirs.arena:,}"
                f" | {mac_ratio(case.model, l1):.2f}x | {seconds:.2f} s |"
            )
        if ratios:
            print(
                f"Geometric mean of the bytes at {l1}: {geometric_mean(ratios):.3f} of Deeploy's",
                file=sys.stderr,
            )


def instructions(scratch: Path) -> None:
    plugin = scratch / "bank_stalls.so"
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", Path(__file__).with_name("bank_stalls.c"), "-o", plugin], check=True
    )
    print(
        "| Case | `--l1` | RV32IMAC | With the dot product | Busiest core | Bank stalls | On random banks |"
    )
    print("|---" * 7 + "|")
    for name in DEEPLOY_FIGURES:
        for l1 in (64000, 16000):
            case, counted = mlperf_case(name), []
            compiled = rabbet.compile(case.model, "gap9", sram=l1)
            for on, flags in (("rv32", ""), ("xpulp", f"-plugin {plugin}")):
                folder = built(compiled, scratch, on, QEMU_FLAGS=flags)
                assert case.errors(folder.run(read_batch(case.inputs, folder.inputs).runs[0])) == 0
                counted.append(folder.counters)
            plain, packed = counted
            ours, random = (packed[key] / packed["unstalled"] - 1 for key in ("stalled", "stalled_at_random"))
            print(
                f"| {name} | {l1} | {plain['instructions']:,} | {packed['instructions']:,}"
                f" | {packed['critical_instructions']:,} | {ours:.1%} | {random:.1%} |",
                flush=True,
            )


def _verdicts(
    scratch: Path, names: list[str], target: str, l1: int | None, cflags: str
) -> Iterator[tuple[str, str]]:
    def is_chosen(name: str) -> bool:
        return not names or any(part in name for part in names)

    for case in (case for case in deeploy.cases() if is_chosen(case.name) and not case.refusal):
        compiled = rabbet.compile(case.model, target, sram=l1, input_type=case.input_type)
        folder = built(compiled, scratch, CFLAGS=cflags)
        runs = folder.run_all(read_batch(case.inputs, folder.inputs).runs * 2)
        yield case.name, "wrong" if any(map(case.errors, runs)) else folder.diagnostics
    models = sorted([*SHARED.glob("*/*.tflite"), *SHARED.glob("models/*_q*.onnx")])
    for model in (path for path in models if is_chosen(str(path))):
        output = scratch / model.stem
        budget = ["--l1", str(l1)] if l1 else []
        for command in (
            ["compile", model, "--target", target, *budget, "-o", output],
            ["run", output, "--check", model],
        ):
            done = subprocess.run(
                ["rabbet", *command], capture_output=True, text=True, env=os.environ | {"CFLAGS": cflags}
            )
            if done.returncode:
                break
        yield model.name, done.stderr + done.stdout * bool(done.returncode)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=["traffic", "instructions", "sweep"])
    parser.add_argument("names", nargs="*", help="sweep only the models whose paths hold one of these")
    parser.add_argument("--target", default="gap9")
    parser.add_argument("--l1", type=int)
    parser.add_argument("--cflags", default="-O1", help="such as '-O1 -fsanitize=thread'")
    arguments, failures = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.table != "sweep":
            {"traffic": traffic, "instructions": instructions}[arguments.table](Path(scratch))
            return 0
        for name, fault in _verdicts(
            Path(scratch), arguments.names, arguments.target, arguments.l1, arguments.cflags
        ):
            print(f"{name}: {fault or 'right'}", flush=True)
            failures += bool(fault)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
