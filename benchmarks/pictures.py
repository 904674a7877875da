"""A screenshot of the report, which needs chromium, and the map of LeNet's banks."""

import io
import tempfile
from pathlib import Path

from PIL import Image

import rabbet
from benchmarks.sections import ROOT, Figures, Inputs
from tests.support.browser import browse


def screenshot(page: str) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        html, shot, small = Path(folder, "page.html"), Path(folder, "page.png"), io.BytesIO()
        html.write_text(page, "utf-8")
        browse(html, "--hide-scrollbars", "--window-size=1280,1420", f"--screenshot={shot}")
        Image.open(shot).crop((0, 0, 1280, 1333)).quantize(256, Image.Quantize.FASTOCTREE).save(
            small, "png", optimize=True
        )
    return small.getvalue()


def figures(inputs: Inputs) -> Figures:
    model = inputs.file("models/mlperf_vww_mnv1.tflite")
    compiled = rabbet.compile(model, "ethos-u55-128", sram=48 * 1024)
    yield "report.png", screenshot(rabbet.report(compiled, model=model))
    yield (
        "banking-lenet.svg",
        rabbet.bank(ROOT / "tests/passes/banking/lenet.mlir", only=["image"]).svg().encode(),
    )
