"""How much of ONNX's own test suite is imported, and what calibration costs a classifier."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

import rabbet
from benchmarks.sections import Figures, Inputs
from rabbet.tools.manual.markdown import table
from tests.support.node_suite import STANDARD, cases_by_operator, verdicts


def accuracies(inputs: Inputs) -> list[str]:
    model, digits = inputs.file("models/mnist8_float.onnx"), np.load(inputs.file("models/mnist_500.npz"))
    images, session = (
        (digits["x"][:, None, None] / 255).astype(np.float32),
        onnxruntime.InferenceSession(model),
    )
    scores = [np.array([session.run(None, {session.get_inputs()[0].name: image})[0] for image in images])]
    with tempfile.TemporaryDirectory() as folder:
        np.savez(samples := Path(folder, "samples.npz"), images[::10])
        for precision in ("int8", "int16x8"):
            compiled = rabbet.compile(model, "ethos-u55-128", calibrate=samples, precision=precision)
            scores.append(rabbet.run(compiled, images).outputs[0])
    return [f"{np.mean(found.argmax(-1).ravel() == digits['y']):.1%}" for found in scores]


def figures(inputs: Inputs) -> Figures:
    cases = cases_by_operator()
    passed = [verdict for operator in STANDARD for verdict in verdicts(operator, cases[operator])]
    yield "node tests", f"{sum(passed)} of the {len(passed)} single-node tests of ONNX {onnx.__version__}"
    yield "accuracy", table(["Model", "Float", "int8", "int16x8"], [["`mnist-8`", *accuracies(inputs)]])
