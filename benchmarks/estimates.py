"""How far `rabbet.estimate` and `rabbet.sketch` are from `rabbet.compile`, and how much faster."""

import gc
from time import process_time
from typing import NamedTuple

import rabbet
from benchmarks.sections import NINE, Figures, Inputs, timed_table

TARGET = "ethos-u55-128"
OTHERS = "mlperf_ad_fc.tflite", "rnnoise.tflite", "microkws_qdq.onnx", "ultraface_slim320_ort_qdq.onnx"


class Outcome(NamedTuple):
    sram: int
    cycles: int
    seconds: float


def outcome(function, model, **options) -> Outcome:
    gc.collect()
    start, result = process_time(), function(model, TARGET, **options)
    return Outcome(result.sram, result.cycles, process_time() - start)


def error(guess: int, real: int) -> str:
    return f"{guess / max(real, 1) - 1:+z.0%}"


def row(model) -> list[object]:
    sketch = outcome(rabbet.sketch, model)
    try:
        estimate, built = (outcome(f, model, sram=sketch.sram) for f in (rabbet.estimate, rabbet.compile))
    except rabbet.RabbetError:
        return [model.stem, sketch.sram, "does not fit", *[""] * 5]
    return [
        *(model.stem, sketch.sram, f"{built.seconds:.2f} s"),
        *(error(estimate.sram, built.sram), error(estimate.cycles, built.cycles)),
        f"{built.seconds / estimate.seconds:.1f}x",
        *(error(sketch.cycles, built.cycles), f"{built.seconds / sketch.seconds:.0f}x"),
    ]


def figures(inputs: Inputs) -> Figures:
    models = inputs.models(*NINE, *OTHERS)
    for model in {model.suffix: model for model in reversed(models)}.values():
        row(model)  # pays for the imports
    titles = [
        "Model",
        "Budget",
        "`compile`",
        "`estimate`: SRAM",
        "cycles",
        "faster",
        "`sketch`: cycles",
        "faster",
    ]
    yield "table", timed_table(titles, map(row, models))
