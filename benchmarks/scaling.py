"""The CPU time of each command, pass and function on generated inputs, and on ten times as much.

    python -m benchmarks.scaling [WORKLOAD...]      every step; the manual has the worst of each workload

Each workload grows in one way, so work that is in proportion takes at most about ten times as long.
Everything runs in this process, after imports. `benchmarks.compile_time` times whole processes.
"""

import gc
import json
import os
import re
import sys
from collections import defaultdict
from contextlib import ExitStack, chdir, contextmanager, nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

import rabbet
from benchmarks import workloads
from benchmarks.sections import Figures, Inputs, timed_table
from rabbet.errors import RabbetError
from rabbet.tools import opt_driver
from rabbet.tools.main import COMMANDS, main
from rabbet.tools.universe import all_passes

TARGET, GROWTH = "ethos-u55-128", 10
NOTICEABLE = 0.2
"""In seconds. The growth of a step that stays shorter is mostly noise."""


class Stopwatch:
    """Seconds by step. A pass counts where the step that runs it is being taken apart."""

    def __init__(self):
        self.seconds = defaultdict(float)

    @contextmanager
    def timing(self, step):
        start = process_time()
        yield
        self.seconds[step] += process_time() - start

    def call(self, name, *arguments, case="", **options):
        gc.collect()
        with self.timing(f"rabbet.{name}() {case}".strip()):
            return getattr(rabbet, name)(*arguments, **options)

    def command(self, line):
        gc.collect()
        with self.timing(f"rabbet {_title(line)}"), Path(os.devnull).open("w") as sink, redirect_stdout(sink):
            assert main(line.split()) == 0, line

    def opt(self, line):
        with self.timing(f"rabbet-opt {_title(line)}"), patch("sys.argv", ["rabbet-opt", *line.split()]):
            assert opt_driver.run() == 0, line

    @contextmanager
    def each_pass(self, case):
        """Times the passes that run meanwhile. One that another runs on a draft is part of that one."""
        running = []

        def timed(apply):
            def run(stage, *arguments):
                running.append(stage)
                with nullcontext() if running[1:] else self.timing(f"-p {stage.name} {case}".strip()):
                    apply(stage, *arguments)
                running.pop()

            return run

        with ExitStack() as patches:
            for kind, apply in [(kind, kind.apply) for kind in all_passes()]:
                patches.enter_context(patch.object(kind, "apply", timed(apply)))
            yield


def _title(line):
    """Without the options that every run has."""
    return re.sub(r" (-o|--target) \S+", "", line)


def compiling(watch, model):
    with watch.each_pass(""):
        fastest = watch.call("compile", model, TARGET)
    with watch.each_pass("for memory"):
        smallest = watch.call("compile", model, TARGET, optimize="memory", case="for memory")
    watch.call("compile", model, TARGET, sram=(fastest.sram + smallest.sram) // 2, case="in a budget")
    watch.call("estimate", model, TARGET)
    watch.call("sketch", model, TARGET)
    watch.call("run", fastest)
    for target in ("host", "gap9"):
        with watch.each_pass(f"for {target}"):
            compiled = watch.call("compile", model, target, case=f"for {target}")
        with watch.timing(f"c_files() for {target}"):
            compiled.c_files()


def inspecting(watch, model):
    compiled = rabbet.compile(model, TARGET)
    trace = watch.call("trace", compiled)
    watch.call("trace_tables", trace)
    watch.call("compare_traces", trace, trace)
    watch.call("report", compiled, front=[])
    watch.call("assemble", watch.call("disassemble", compiled.data))
    with watch.each_pass(""):
        watch.call("transform", model, TARGET, passes=f"attach-target{{target={TARGET}}},npu-to-ethosu")
        rabbet.transform(model, "host", passes="npu-to-c")
    to_layers = "legalize-ethosu,form-layers"
    for passes in (to_layers, f"{to_layers},choose-schedule,apply-schedule,cascade-to-mem,pack-parameters"):
        midway = rabbet.transform(model, TARGET, passes=passes)
        with watch.each_pass(case := f"after {passes.rpartition(',')[2]}"):
            watch.call("compile", midway, case=case)


def commands(watch, model):
    Path("in.tflite").write_bytes(model)
    watch.command(f"compile in.tflite --target {TARGET} -o out.tflite --save-schedule plans.json")
    with watch.each_pass("by a schedule"):
        watch.command(f"compile in.tflite --target {TARGET} --schedule plans.json")
    watch.command("run out.tflite --check in.tflite")
    watch.command("run out.tflite --trace trace.json")
    watch.command("trace trace.json")
    watch.call("read_trace", "trace.json")
    watch.command("disasm out.tflite -o out.s")
    watch.command("asm out.s --into out.tflite -o again.tflite")
    watch.command("targets")
    watch.opt(f"in.tflite -p npu-to-ethosu{{target={TARGET}}} -o out.mlir")
    watch.opt("out.mlir -o again.mlir")


def fronts(watch, model):
    Path("in.tflite").write_bytes(model)
    watch.call("pareto", model, TARGET)
    watch.command(f"pareto in.tflite --target {TARGET}")
    watch.command(f"compile in.tflite --target {TARGET} --report page.html")


def importing(watch, models):
    real, whole, sample = models
    np.savez("samples.npz", **sample)
    with watch.each_pass(""):
        options = {"calibrate": "samples.npz", "nhwc": True, "input_type": "int8", "state": {"x1": "state"}}
        watch.call("transform", real, TARGET, case="with calibration", **options)
        watch.call("transform", whole, "gap9", input_type="int8", case="of whole numbers")


def banking(watch, sources):
    problem, loops = sources
    Path("problem.json").write_text(json.dumps(problem))
    Path("loops.mlir").write_text(loops)
    watch.call("bank", problem)
    watch.command("bank problem.json --emit verilog -o banks.v")
    with watch.each_pass(""):
        watch.opt("loops.mlir -p find-access-groups,choose-banking,apply-banking -o banked.mlir")


WORKLOADS = {
    "layers": (workloads.deep, compiling),
    "branches": (workloads.branching, compiling),
    "pixels": (workloads.large_maps, compiling),
    "weights": (workloads.heavy, compiling),
    "steps": (workloads.recurrent, compiling),
    "inspecting": (workloads.deep, inspecting),
    "commands": (workloads.deep, commands),
    "fronts": (partial(workloads.deep, blocks=1), fronts),
    "onnx": (workloads.exported, importing),
    "banking": (workloads.stencils, banking),
}


def measure(workload, scale):
    generate, exercise = WORKLOADS[workload]
    watch = Stopwatch()
    gc.disable()  # as good as the commands do, and a collection would be blamed on the step that it falls in
    try:
        with TemporaryDirectory() as folder, chdir(folder):
            exercise(watch, generate(scale))
    finally:
        gc.enable()
    return watch.seconds


class Timing(NamedTuple):
    step: str
    small: float
    large: float

    @property
    def growth(self):
        return self.large / self.small


def warm_up(workload):
    """Pays for the imports, and gives the steps."""
    return list(measure(workload, 1))


def timings(workload):
    small, large = measure(workload, 1), measure(workload, GROWTH)
    return [Timing(step, small[step], large[step]) for step in large if small[step]]


def untimed(steps):
    """The commands, passes and functions that none of some steps is."""
    functions = (f"rabbet.{name}()" for name in rabbet.__all__ if name.islower())
    wanted = [*(f"rabbet {name}" for name in COMMANDS), *(f"-p {p.name}" for p in all_passes()), *functions]
    return [name for name in wanted if not any(f"{step} ".startswith(f"{name} ") for step in steps)]


def figures(inputs: Inputs) -> Figures:
    if missing := untimed([step for workload in WORKLOADS for step in warm_up(workload)]):
        raise RabbetError(f"no workload reaches {', '.join(missing)}")
    rows = []
    for workload in WORKLOADS:
        found = timings(workload)
        slowest = max(found, key=lambda timing: timing.large)
        steepest = max((t for t in found if t.large > NOTICEABLE), key=lambda t: t.growth, default=slowest)
        worst = f"`{steepest.step}`", f"{steepest.large:.1f}", f"{steepest.growth:.0f}x"
        rows.append([workload, f"`{slowest.step}`", f"{slowest.small:.2f}", f"{slowest.large:.1f}", *worst])
    titles = "Workload", "Slowest step", "1x, s", "10x, s", "Steepest step", "10x, s", "Growth"
    yield "table", timed_table(titles, rows)


if __name__ == "__main__":
    print("| Workload | Step | 1x, s | 10x, s | Growth |\n|---|---|--:|--:|--:|")
    for workload in sys.argv[1:] or WORKLOADS:
        warm_up(workload)
        for t in timings(workload):
            growth = f"{t.growth:.1f}" if t.large > NOTICEABLE else ""
            print(f"| {workload} | `{t.step}` | {t.small:.3f} | {t.large:.3f} | {growth} |", flush=True)
