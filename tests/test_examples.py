"""The scripts in examples/, run as a user runs them."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import rabbet
from rabbet.sim.oracles.tflite import run_reference
from tests.support import onnx_models
from tests.support.tflite_models import Net, random_inputs

EXAMPLES = Path(__file__).parents[1] / "examples"


def python(*arguments, path=()):
    search = os.pathsep.join(map(str, [*path, EXAMPLES.parent]))
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": search}, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.fixture
def acme(tmp_path):
    """The folders that an editable install of examples/acme would put on the path."""
    project = tomllib.loads((EXAMPLES / "acme" / "pyproject.toml").read_text())["project"]
    (record := tmp_path / "acme-1.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: acme\nVersion: 1.0\n")
    groups = (f"[{group}]\nacme = {entries['acme']}\n" for group, entries in project["entry-points"].items())
    (record / "entry_points.txt").write_text("".join(groups))
    return tmp_path, EXAMPLES / "acme"


def test_deploy(tmp_path):
    printed = python(EXAMPLES / "deploy.py", EXAMPLES / "lenet.onnx", tmp_path / "out.tflite")
    assert "0 layers on the CPU" in printed
    assert rabbet.run(tmp_path / "out.tflite").outputs[0].shape == (1, 10)


def test_sweep():
    printed = python(EXAMPLES / "sweep.py", 3)
    assert re.findall(r"depth=(\d)", printed) == ["2", "3", "4"]
    assert "3 of 3 fit" in printed


def test_a_new_chip_with_its_own_operator_and_pass(acme, tmp_path):
    net = Net()
    x = net.input((1, 12))
    logits = net.binary("MUL", x, x)
    plain, probabilities = net.finish(logits), net.softmax(logits)
    square = net.model.operators[0]
    square.builtin, square.custom_code, square.inputs, square.table = "CUSTOM", "AcmeSquare", [x], ""
    (tmp_path / "in.tflite").write_bytes(net.finish(probabilities))

    printed = python(EXAMPLES / "new_chip.py", tmp_path / "in.tflite", tmp_path / "out.tflite", path=acme)
    assert printed.startswith("acme-a1") and "1 layers on the NPU, 0 on the CPU" in printed
    inputs = random_inputs(plain)
    np.testing.assert_array_equal(
        rabbet.run(tmp_path / "out.tflite", inputs).outputs, run_reference(plain, inputs)
    )


def test_an_onnx_operator_needs_its_package(acme, tmp_path):
    net = onnx_models.Net()
    model = net.model(net.Square(net.input(1, 4), domain="com.acme"))
    with pytest.raises(rabbet.RabbetError, match=r"com\.acme\.Square is not supported"):
        rabbet.transform(model, "host")
    (tmp_path / "in.onnx").write_bytes(model.SerializeToString())
    code = "import rabbet, sys; print(rabbet.transform(sys.argv[1], 'host'))"
    assert "npu.mul" in python("-c", code, tmp_path / "in.onnx", path=acme)
