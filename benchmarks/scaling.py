"""The CPU time of each command, pass and function on generated inputs, and on ten times as much.

    python -m benchmarks.scaling [WORKLOAD...]

Each workload grows in one way, so work that is in proportion takes at most about ten times as long.
Everything runs in this process, after imports. `benchmarks.compile_time` times whole processes.
"""

import gc
import json
import os
import sys
from collections import defaultdict
from contextlib import ExitStack, chdir, contextmanager, nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from unittest.mock import patch

import numpy as np

import rabbet
from benchmarks import workloads
from rabbet.tools import opt_driver
from rabbet.tools.main import COMMANDS, main
from rabbet.tools.universe import all_passes

TARGET, GROWTH = "ethos-u55-128", 10
NOTICEABLE = 0.05
"""In seconds. A ratio of shorter times is mostly noise."""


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
        with self.timing(f"rabbet {line}"), Path(os.devnull).open("w") as sink, redirect_stdout(sink):
            assert main(line.split()) == 0, line

    def opt(self, line):
        with self.timing(f"rabbet-opt {line}"), patch("sys.argv", ["rabbet-opt", *line.split()]):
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
    with TemporaryDirectory() as folder, chdir(folder):
        exercise(watch, generate(scale))
    return watch.seconds


def rows(workload):
    """Each step with its seconds at both sizes."""
    measure(workload, 1)  # pays for the imports
    gc.freeze()
    small, large = measure(workload, 1), measure(workload, GROWTH)
    return [(step, small[step], large[step]) for step in large if small[step]]


def untimed(steps):
    """The commands, passes and functions that none of some steps is."""
    functions = (f"rabbet.{name}()" for name in rabbet.__all__ if name.islower())
    wanted = [*(f"rabbet {name}" for name in COMMANDS), *(f"-p {p.name}" for p in all_passes()), *functions]
    return [name for name in wanted if not any(f"{step} ".startswith(f"{name} ") for step in steps)]


if __name__ == "__main__":
    print("| Workload | Step | 1x, s | 10x, s | Growth |\n|---|---|--:|--:|--:|")
    timed = []
    for workload in sys.argv[1:] or WORKLOADS:
        for step, small, large in rows(workload):
            growth = f"{large / small:.1f}" if large > NOTICEABLE else ""
            print(f"| {workload} | `{step}` | {small:.3f} | {large:.3f} | {growth} |", flush=True)
            timed.append(step)
    if not sys.argv[1:] and (missing := untimed(timed)):
        sys.exit(f"no workload reaches {', '.join(missing)}")
