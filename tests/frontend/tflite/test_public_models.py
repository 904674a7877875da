"""Trained networks and awkward operators from elsewhere, against TFLite's own kernels."""

import numpy as np
import pytest

from rabbet.frontend.tflite import import_tflite
from rabbet.lowering.npu_to_tflite import export_tflite
from rabbet.sim.interpreter import interpret
from rabbet.sim.oracles.tflite import run_reference
from tests.support.tflite_models import expose, random_inputs


@pytest.mark.parametrize("folder", ["operators", "models"])
def test_every_tensor_is_exact_before_and_after_export(shared, folder):
    paths = sorted((shared / folder).glob("*.tflite"))
    assert paths
    for path in paths:
        data = expose(path.read_bytes())
        inputs, module = random_inputs(data), import_tflite(data)
        module.verify()
        expected = run_reference(data, inputs)
        for outputs in (interpret(module, inputs), run_reference(export_tflite(module), inputs)):
            for index, (ours, theirs) in enumerate(zip(outputs, expected, strict=True)):
                np.testing.assert_array_equal(ours, theirs, f"{path.name}, output {index}", strict=True)
