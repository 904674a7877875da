"""Takes every stream that rabbet and Vela make of some models through each form, and back.

Prints each build that does not come back byte for byte.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from pathlib import Path

import rabbet
from benchmarks.sections import Figures, Inputs, timed_table
from benchmarks.simulate_vela import MODES
from rabbet.frontend.mlir import parse_ir
from rabbet.lowering.asm_to_tflite import read_streams
from rabbet.targets.ethosu.assembly.images import read_hex, write_binary
from rabbet.tools.manual.markdown import table
from tests.support.vela import compile_all

CASES = {"ethos-u55-128": ("speed", "size"), "ethos-u65-512": ("speed", "performance", "legacy")}
"""Our `--optimize`, or a key of Vela's `MODES`."""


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


def faults(data: bytes) -> Iterator[str]:
    """The forms from which a build does not come back."""
    for level in ("registers", "operations"):
        if rabbet.assemble(text := rabbet.disassemble(data, level=level), into=data) != data:
            yield level
    if any(f"    {name} " in text for name in ("CONV", "DMA_START", "POOL")):
        yield "a launch that is no operation"
    binary = write_binary(read_hex(rabbet.assemble(data, emit="hex").decode()))
    if rabbet.assemble(binary, into=data) != data:
        yield "hex and binary"
    try:
        if rabbet.assemble(parse_ir(rabbet.assemble(data, emit="mlir"), "streams"), into=data) != data:
            yield "IR"
    except rabbet.RabbetError as error:
        print(f"  the verifier refuses: {error}")


def times(data: bytes, level: str) -> list[str]:
    started = time.process_time()
    text = rabbet.disassemble(data, level=level)
    between = time.process_time()
    if rabbet.assemble(text, into=data) != data:
        raise rabbet.RabbetError(f"the long stream does not come back from its {level}")
    return [level, f"{between - started:.1f} s", f"{time.process_time() - between:.1f} s"]


def figures(inputs: Inputs) -> Figures:
    models, rows = inputs.files("operators/*.tflite", "models/*.tflite", "models/*_q*.onnx"), []
    for target, modes in CASES.items():
        same = []
        for mode in modes:
            for path, data in builds(models, target, mode):
                if b"COP1" in data:
                    same.append(not (found := list(faults(data))))
                    if found:
                        print(f"{path.name}, {target}, {mode}: {', '.join(found)}", flush=True)
        rows.append([target, len(same), sum(same)])
    yield "builds", table(["NPU", "Builds", "Byte for byte"], rows)
    long = rabbet.compile(inputs.file("models/espcn_x2_128.tflite"), "ethos-u55-128", optimize="memory").data
    words = sum(len(listing.words) for listing in read_streams(long))
    titles = [f"Level, for {words:,} words", "`disassemble`", "`assemble`"]
    yield "times", timed_table(titles, (times(long, level) for level in ("registers", "operations")))
