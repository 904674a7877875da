"""Drives a banked RAM in Icarus Verilog, beside a flat array that takes the same writes."""

import subprocess

import numpy as np


def simulate(folder, problem, verilog, cycles=60, seed=0):
    """Gives the number of reads compared with the flat array, and the number that differed."""
    (folder / "ram.v").write_text(verilog)
    (folder / "bench.v").write_text(_bench(problem, cycles, np.random.default_rng(seed)))
    subprocess.run(["iverilog", "-g2001", "-o", "bench", "bench.v", "ram.v"], cwd=folder, check=True)
    printed = subprocess.run(
        ["vvp", "-n", "bench"], cwd=folder, check=True, capture_output=True, text=True
    ).stdout
    return tuple(map(int, printed.split()[:2]))


def _bundle(kind, id):
    return f"{kind}{id.group}_{id.access}"


def _bench(problem, cycles, random):
    width, depth = problem.word_bits, problem.ram.depth
    bits = [max(1, (size - 1).bit_length()) for size in problem.shape]
    bundles = {
        _bundle(kind, id): id.lane + 1 for kind in ("write", "read") for id in sorted(problem.lanes(kind))
    }
    pins = {}
    for name, lanes in bundles.items():
        pins |= {f"{name}_enable": lanes, f"{name}_data": lanes * width}
        pins |= {f"{name}_index{axis}": lanes * size for axis, size in enumerate(bits)}
        pins |= {f"{name}_buffer": (depth - 1).bit_length()} if depth > 1 else {}
    lines = ["module bench;", "reg clk = 0;", "integer compared = 0, wrong = 0;"]
    lines.append(f"reg [{width - 1}:0] flat [0:{problem.words * depth - 1}];")
    for pin, size in pins.items():
        output = pin.startswith("read") and pin.endswith("data")
        lines.append(f"wire [{size - 1}:0] {pin};" if output else f"reg [{size - 1}:0] {pin} = 0;")
    lines += [
        f"{problem.name}_ram ram (.clk(clk), {', '.join(f'.{pin}({pin})' for pin in pins)});",
        "initial begin",
    ]

    def drive(group, counters, buffer, enabled):
        """Sets the group's pins, and gives what to do after the clock."""
        after = []
        for lane, index in zip(group.lanes, group.indices(np.array([counters], int))[0], strict=True):
            name, number = _bundle(group.kind, lane.id), lane.id.lane
            lines.extend(f"{name}_index{a}[{number * b} +: {b}] = {index[a]};" for a, b in enumerate(bits))
            lines.extend([f"{name}_buffer = {buffer};"] * (depth > 1))
            if random.random() > enabled:
                continue
            lines.append(f"{name}_enable[{number}] = 1;")
            data = f"{name}_data[{number * width} +: {width}]"
            word = f"flat[{buffer * problem.words + np.ravel_multi_index(index, problem.shape)}]"
            if group.kind == "write":
                lines.append(f"{data} = $random;")
                after.append(f"{word} = {data};")
            else:
                after.append(
                    f"compared = compared + (^{word} !== 1'bx); wrong = wrong + ({data} !== {word});"
                )
        return after

    def tick(after):
        lines.extend(["#1 clk = 1; #1 clk = 0;", *(f"{name}_enable = 0;" for name in bundles), "#1;", *after])

    reads, writes = ([group for group in problem.groups if group.kind == kind] for kind in ("read", "write"))
    for buffer in range(depth):
        for group in writes:
            for counters in np.ndindex(*group.trips):
                tick(drive(group, counters, buffer, 1))
    for _ in range(cycles):
        groups = [kind[random.integers(len(kind))] for kind in (reads, writes)]
        tick(
            [line for g in groups for line in drive(g, random.integers(g.trips), random.integers(depth), 0.9)]
        )
    return "\n".join([*lines, '$display("%0d %0d", compared, wrong);', "end", "endmodule", ""])
