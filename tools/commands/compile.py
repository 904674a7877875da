"""`rabbet compile`."""

from __future__ import annotations

import argparse
from dataclasses import astuple
from pathlib import Path
from typing import get_args

import msgspec

from rabbet.api.compiling import Compiled, compile
from rabbet.dialects.npu.recipe import EndType, Precision
from rabbet.errors import RabbetError
from rabbet.lowering.ethosu_to_raw import emit_raw
from rabbet.tools.arguments import parse_count, parse_pair, parse_shape, parse_size
from rabbet.tools.files import write_whole

SUFFIXES = {"tflite": "tflite", "raw": "npz", "mlir": "mlir"}
"""Of the output file, by what `--emit` asks for."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Vela's options work too: `rabbet --accelerator-config NPU --help` lists them."
    add = parser.add_argument
    add("model", type=Path, help="a .tflite or .onnx file, or .mlir printed after any pass")
    add("--target", required=True, help="a name from `rabbet targets` or a TOML file, with an optional :MODE")
    add("-o", "--output", type=Path, help="default: MODEL_rabbet.tflite in the current folder")
    add("--sram", type=parse_size, metavar="SIZE", help="a hard budget, such as 393216, 384K or 1.5M")
    add("--optimize", choices=["speed", "memory"], default="speed", help="default: the fastest that fits")
    add("--max-cycles", type=parse_count, metavar="N", help="with memory: the least SRAM that meets this")
    add("--schedule", type=Path, metavar="FILE", help="apply this schedule instead of searching")
    add("--save-schedule", type=Path, metavar="FILE", help="write the schedule, to read or edit")
    add("--emit", choices=SUFFIXES, default="tflite", help="what to write")
    add("--json", action="store_true", help="print the summary as JSON")
    add("--allow-approximate", action="store_true", help="run on the NPU what it can only approximate")

    add = parser.add_argument_group("changes to the model").add_argument
    add("--calibrate", type=Path, metavar="DATA.npz", help="quantise a float model from these samples")
    add("--precision", choices=get_args(Precision), default="int8", help="what --calibrate quantises to")
    add("--input-shape", type=parse_shape, action="append", default=[], metavar="[NAME=]1,3,240,320")
    add("--input-type", choices=get_args(EndType), help="default: the model's own")
    add("--output-type", choices=get_args(EndType), help="default: the model's own")
    add("--nhwc", action="store_true", help="make NCHW inputs and outputs NHWC")
    add("--cut", action="append", default=[], metavar="TENSOR", help="end at this tensor; repeatable")
    add(
        "--state",
        type=parse_pair,
        action="append",
        default=[],
        metavar="INPUT=OUTPUT",
        help="keep between calls",
    )


def main(arguments: argparse.Namespace) -> int:
    build(arguments)
    return 0


def build(arguments: argparse.Namespace) -> Compiled:
    """Compiles, writes the output and prints the summary."""
    if arguments.max_cycles and arguments.optimize != "memory":
        arguments.usage_error("--max-cycles goes with --optimize memory")
    if arguments.precision != "int8" and not arguments.calibrate:
        arguments.usage_error("--precision goes with --calibrate")
    if arguments.schedule and arguments.optimize == "memory":
        arguments.usage_error("--schedule leaves nothing for --optimize memory to choose")
    output = arguments.output or Path(f"{arguments.model.stem}_rabbet.{SUFFIXES[arguments.emit]}")
    if arguments.model.resolve() in {path.resolve() for path in (output, arguments.save_schedule) if path}:
        raise RabbetError(f"the output would overwrite the model {arguments.model}")
    compiled = compile(
        arguments.model,
        arguments.target,
        sram=arguments.sram,
        optimize=arguments.optimize,
        max_cycles=arguments.max_cycles,
        schedule=arguments.schedule,
        allow_approximate=arguments.allow_approximate,
        calibrate=arguments.calibrate,
        precision=arguments.precision,
        input_shapes=dict(arguments.input_shape),
        cut=arguments.cut,
        state=dict(arguments.state),
        nhwc=arguments.nhwc,
        input_type=arguments.input_type,
        output_type=arguments.output_type,
    )
    if arguments.save_schedule:
        if compiled.schedule is None:
            raise RabbetError(f"{arguments.model} is past scheduling, so there is no schedule to save")
        write_whole(arguments.save_schedule, compiled.schedule.to_json())
    write_whole(output, _emitted(compiled, arguments.emit))
    print(_as_json(compiled, output) if arguments.json else _summary(compiled, output))
    return compiled


def _emitted(compiled: Compiled, form: str) -> bytes:
    match form:
        case "raw":
            return emit_raw(compiled.module)
        case "mlir":
            return compiled.ir().encode()
    return compiled.data


def _summary(compiled: Compiled, output: Path) -> str:
    target, on_cpu = compiled.target, compiled.cpu_layers
    budget = f" of {target.sram:,}" if target.sram else ""
    time = f"{compiled.milliseconds:.3f} ms at {target.clock_mhz:g} MHz"
    lines = [f"Wrote {output} for {target.name}", f"  SRAM    {compiled.sram:,}{budget} bytes"]
    if target.roles.fast:
        lines.append(f"  Arena   {compiled.arena:,} bytes in {target.roles.arena}")
    lines += [
        f"  Flash   {compiled.flash:,} bytes",
        f"  Cycles  {compiled.cycles:,} on the NPU, {time} (estimated)",
        f"  Layers  {len(compiled.npu_layers)} on the NPU, {len(on_cpu)} on the CPU",
        *(f"    {layer.name!r} ({layer.operator}): {layer.reason}" for layer in on_cpu),
        *(
            f"  Inexact {layer!r} may be up to {steps} steps off"
            for layer, steps in map(astuple, compiled.approximations)
        ),
    ]
    if worst := min(compiled.quantization_errors, key=lambda error: error.signal_to_noise, default=None):
        lines.append(f"  Noise   worst at {worst.layer!r}, {worst.signal_to_noise:.1f} dB under the signal")
    return "\n".join(lines)


def _as_json(compiled: Compiled, output: Path) -> str:
    names = (
        "sram",
        "arena",
        "flash",
        "cycles",
        "milliseconds",
        "npu_layers",
        "cpu_layers",
        "approximations",
        "quantization_errors",
    )
    facts = {"output": str(output), "target": compiled.target.name} | {
        name: getattr(compiled, name) for name in names
    }
    return msgspec.json.format(msgspec.json.encode(facts)).decode()
