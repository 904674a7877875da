"""Times the banking search and its proof, and counts the cells that yosys makes of the result."""

from __future__ import annotations

import json
import re
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.sections import ROOT, Figures, Inputs, timed_table
from rabbet.dialects.mem.banking.problem import Problem
from rabbet.dialects.mem.banking.proof import Copy, prove
from rabbet.frontend.banking_json import parse_problems
from rabbet.lowering.mem_to_verilog.emit import emit_verilog
from rabbet.passes.banking.area import area_of, duplicated
from rabbet.passes.banking.copies import MemorySearch
from rabbet.passes.banking.solution import Options, solve
from rabbet.tools.manual.markdown import table

KERNELS = ROOT / "examples/banking/kernels.json"

CELLS = {
    "LUTs": r"LUT\d|INV",
    "flip-flops": r"FD\w+",
    "carry chains": r"CARRY4",
    "DSPs": r"DSP\w+",
    "LUT RAMs": r"RAM\d\w+",
    "18K block RAMs": r"RAMB\w+",
}


def search(path: Path) -> list[object]:
    """How many of a file's problems get the answer that it states, and how long the slowest takes."""
    text, reached, proved, times = path.read_text(), 0, 0, []
    for problem, stated in zip(parse_problems(text), json.loads(text)["problems"], strict=True):
        start = time.process_time()
        solution = solve(problem, Options())
        times.append(time.process_time() - start)
        found = len(solution.copies), solution.banks
        reached += found == (stated["answer"]["copies"], stated["answer"]["banks"])
        proved += found == (solution.least_copies, solution.least_banks.banks)
    return [len(times), reached, proved, f"{max(times):.2f} s"]


def scaling() -> Iterator[list[object]]:
    """The same accesses on ever larger square arrays."""
    windows = {"5x5 window": [(5, 5)], "rows, columns and squares": [(1, 6), (6, 1), (2, 2)]}
    for name, shapes in windows.items():
        for side in (64, 4096, 2**20):
            groups = [
                {
                    "kind": "read",
                    "loops": {"i": [0, side - height + 1, 1], "j": [0, side - width + 1, 1]},
                    "accesses": [
                        {"index": ["i+p", "j+q"], "unroll": {"p": [0, height, 1], "q": [0, width, 1]}}
                    ],
                }
                for height, width in shapes
            ]
            (problem,) = parse_problems(json.dumps({"shape": [side, side], "groups": groups}))
            solution = solve(problem, Options())  # also warms up the imports
            start = time.process_time()
            solve(problem, Options())
            searched = time.process_time()
            prove(problem, solution.copies)
            proved = time.process_time()
            times = f"{1e3 * (searched - start):.0f}", f"{1e3 * (proved - searched):.1f}"
            yield [name, side, solution.banks, *times]


def cells(path: Path) -> Iterator[list[object]]:
    """Both goals against plain duplication, synthesised for Xilinx 7-series."""
    for problem in parse_problems(path.read_text()):
        designs = {
            "duplicated": duplicated(MemorySearch(problem, effort=1)),
            "fewest banks": solve(problem, Options()).copies,
            "least area": solve(problem, Options(goal="area")).copies,
        }
        if designs["least area"] == designs["fewest banks"]:
            del designs["least area"]
        for design, copies in designs.items():
            banks, estimate = sum(copy.scheme.count for copy in copies), round(area_of(problem, copies).total)
            yield [problem.name, design, len(copies), banks, *synthesise(problem, copies), estimate]


def synthesise(problem: Problem, copies: list[Copy]) -> list[int]:
    script = "read_verilog ram.v; synth_xilinx -flatten -noiopad; tee -o cells.json stat -json"
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ram.v").write_text(emit_verilog([(problem, copies)]))
        subprocess.run(["yosys", "-qq", "-p", script], cwd=folder, check=True)
        (top,) = json.loads(Path(folder, "cells.json").read_text())["modules"].values()
    counts = Counter(top["num_cells_by_type"])
    counts["RAMB36E1"] *= 2
    return [sum(n for cell, n in counts.items() if re.fullmatch(pattern, cell)) for pattern in CELLS.values()]


def figures(inputs: Inputs) -> Figures:
    titles = ["Problems", "Optimum reached", "Proved by our own bound", "Slowest"]
    yield "search", timed_table(titles, map(search, inputs.files("banking/problems.json")))
    yield "scaling", timed_table(["Accesses", "Side", "Banks", "Search, ms", "Proof, ms"], scaling())
    yield "cells", table(["Memory", "Design", "Copies", "Banks", *CELLS, "Estimate"], cells(KERNELS))
