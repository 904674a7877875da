"""Takes every stream that rabbet and Vela make of some models through each form, and back.

    python -m benchmarks.round_trip MODEL... [--target NAME]... [--mode NAME]...

Prints each build that does not come back byte for byte, then the totals and the largest build's times.
"""

from __future__ import annotations

import argparse
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import rabbet
from benchmarks.simulate_vela import MODES
from rabbet.frontend.mlir import parse_ir
from rabbet.lowering.asm_to_tflite import read_streams
from rabbet.targets.ethosu.assembly.images import read_hex, write_binary
from tests.support.streams import VARIANTS
from tests.support.vela import compile_all

OURS = "speed", "memory"


def builds(paths: list[Path], target: str, mode: str) -> Iterator[tuple[Path, bytes]]:
    if mode in MODES:
        paths = [path for path in paths if path.suffix == ".tflite"]
        yield from zip(paths, compile_all([p.read_bytes() for p in paths], target, *MODES[mode]), strict=True)
        return
    for path in paths:
        try:
            yield path, rabbet.compile(path, target, optimize=mode).data
        except rabbet.RabbetError as error:
            print(f"{path.name}, {target}, {mode}: not compiled: {error}", flush=True)


def round_trips(data: bytes, seconds: dict[str, float]) -> Iterator[tuple[str, bool]]:
    for level in ("registers", "operations"):
        started = time.process_time()
        text = rabbet.disassemble(data, level=level)
        between = time.process_time()
        yield level, rabbet.assemble(text, into=data) == data
        seconds |= {f"to {level}": between - started, f"from {level}": time.process_time() - between}
    yield (
        "every launch as an operation",
        not any(f"    {name} " in text for name in ("CONV", "DMA_START", "POOL")),
    )
    binary = write_binary(read_hex(rabbet.assemble(data, emit="hex").decode()))
    yield "hex and binary", rabbet.assemble(binary, into=data) == data
    try:
        module = parse_ir(rabbet.assemble(data, emit="mlir"), "streams")
        yield "IR", rabbet.assemble(module, into=data) == data
    except rabbet.RabbetError as error:
        print(f"  the verifier refuses: {error}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--target", action="append", choices=VARIANTS)
    parser.add_argument("--mode", action="append", choices=[*OURS, *MODES])
    arguments = parser.parse_args()
    totals, largest = Counter[str](), (0, "")
    for target in arguments.target or VARIANTS:
        for mode in arguments.mode or [*OURS, *MODES]:
            for path, data in builds(arguments.models, target, mode):
                if b"COP1" not in data:
                    totals["builds without a stream"] += 1
                    continue
                case, seconds = f"{path.name}, {target}, {mode}", dict[str, float]()
                words = sum(len(listing.words) for listing in read_streams(data))
                totals.update({"builds": 1, "words": words})
                for form, same in round_trips(data, seconds):
                    totals[f"{form}: {'same' if same else 'DIFFERENT'}"] += 1
                    if not same:
                        print(f"{case}: {form} differs", flush=True)
                times = ", ".join(f"{name} {value:.2f} s" for name, value in seconds.items())
                largest = max(largest, (words, f"{case}, {words:,} words: {times}"))
    print(*(f"{count:>10,} {name}" for name, count in totals.items()), largest[1], sep="\n")


if __name__ == "__main__":
    main()
