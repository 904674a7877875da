"""Density and speed of the weight codec beside Vela's two, on the same weights in the same order.

Vela compiles each model for the Ethos-U55-128. The weight streams that its kernels read, which are
Regor's, are decoded and then encoded again by rabbet and by `mlw_codec`. Below 1 is better.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ethosu import mlw_codec

from benchmarks.sections import Figures, Inputs, timed_table
from rabbet.dialects.ethosu.decoding import decode_stream
from rabbet.dialects.ethosu.operations import CONSTANTS, Kernel, Span, Transfer
from rabbet.errors import RabbetError
from rabbet.frontend.tflite import read_model
from rabbet.targets.ethosu.codec import decode, encode
from rabbet.targets.ethosu.payload import unwrap

REGION_BYTES = 1 << 26
COLUMNS = (
    "Model",
    "Weights",
    "Bytes",
    "÷ Regor",
    "÷ mlw_codec",
    "Larger streams",
    "Encode time",
    "Decode time",
)


def compile_with_vela(model: Path) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        options = "--accelerator-config", "ethos-u55-128", "--output-dir", folder
        subprocess.run(
            [sys.executable, "-m", "ethosu.vela", model, *options], check=True, capture_output=True
        )
        return Path(folder, f"{model.stem}_vela.tflite").read_bytes()


def weight_streams(compiled: bytes) -> list[bytes]:
    """The distinct streams that the kernels read, wherever transfers have put them."""
    model, streams = read_model(compiled), []
    regions: dict[int, bytearray] = defaultdict(lambda: bytearray(REGION_BYTES))

    def read(span: Span) -> bytes:
        return bytes(regions[span.region][span.offset : span.offset + span.length])

    for operator in model.operators:
        if not operator.calls_npu:
            continue
        payload, constants = (model.tensors[index].data for index in operator.inputs[:2])
        regions[CONSTANTS] = bytearray(b"" if constants is None else constants.tobytes())
        for instruction, *_ in decode_stream(*unwrap(payload.tobytes())):
            match instruction:
                case Transfer(source, region, offset):
                    regions[region][offset : offset + source.length] = read(source)
                case Kernel(weights=spans):
                    streams += map(read, spans)
    return list(dict.fromkeys(streams))


def timed(function: Callable[[Any], Any], arguments: Sequence[Any]) -> tuple[list[Any], float]:
    start = time.process_time()
    return list(map(function, arguments)), time.process_time() - start


def measure(model: Path) -> list[str]:
    regor = weight_streams(compile_with_vela(model))
    if not regor:
        raise RabbetError(f"Vela puts no weights of {model} on the NPU")
    weights, decoding = timed(decode, regor)
    lists, their_decoding = timed(mlw_codec.decode, list(map(bytearray, regor)))
    ours, encoding = timed(encode, weights)
    theirs, their_encoding = timed(mlw_codec.encode, lists)
    if [mlw_codec.decode(bytearray(stream)) for stream in ours] != lists:
        raise RabbetError(f"{model}: mlw_codec reads other weights from rabbet's streams than from Regor's")
    size = sum(map(len, ours))
    larger = sum(len(own) > min(map(len, others)) for own, *others in zip(ours, regor, theirs, strict=True))
    return [
        model.stem,
        f"{sum(map(len, weights)):,}",
        f"{size:,}",
        *(f"{size / sum(map(len, others)):.3f}" for others in (regor, theirs)),
        f"{larger} of {len(ours)}",
        f"{encoding / their_encoding:.1f}x",
        f"{decoding / their_decoding:.1f}x",
    ]


def figures(inputs: Inputs) -> Figures:
    yield "table", timed_table(COLUMNS, map(measure, inputs.models("*.tflite")))
