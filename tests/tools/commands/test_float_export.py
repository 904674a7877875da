"""From a float NCHW export and its samples to firmware's numbers, with one file of samples throughout."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

from rabbet import transform
from rabbet.frontend.tflite import read_model
from rabbet.sim.tensors import Port
from rabbet.tools.main import main
from tests.support.onnx_models import Net, run_onnxruntime

COMPILE = "compile net.onnx --target ethos-u55-128 --calibrate x.npz -o net.tflite"


@pytest.fixture
def expected(tmp_path, monkeypatch):
    """What onnxruntime makes of the samples."""
    monkeypatch.chdir(tmp_path)
    net = Net()
    onnx.save(
        model := net.model(net.Flatten(net.conv(net.input("n", 3, 8, 6), 3, 1, strides=[4, 4]))), "net.onnx"
    )
    np.savez("x.npz", samples := np.concatenate([net.sample()["x0"] for _ in range(4)]))
    return run_onnxruntime(model, {"x0": samples})[0]


@pytest.mark.parametrize("layout", ["", "--nhwc"])
def test_the_samples_of_the_float_model_serve_the_integer_one(layout, expected):
    assert main(f"{COMPILE} --input-type int8 --output-type int8 {layout}".split()) == 0
    assert main(["run", "net.tflite", "--input", "x.npz"]) == 1
    assert (
        main(["run", "net.tflite", "--input", "x.npz", "--real", "--output", "y.npz", "--check", "net.onnx"])
        == 0
    )
    (found,) = np.load("y.npz").values()
    np.testing.assert_allclose(found[:, 0], expected, atol=np.ptp(expected) / 50)


def test_a_nan_is_not_quantised(expected, capsys):
    assert main(f"{COMPILE} --input-type int8".split()) == 0
    np.savez("nan.npz", np.full((1, 3, 8, 6), np.nan))
    assert main(["run", "net.tflite", "--input", "nan.npz", "--real"]) == 1
    assert "holds a NaN" in capsys.readouterr().err


def test_the_summary_has_what_firmware_needs(expected, capsys):
    assert main(f"{COMPILE} --input-type int8 --json".split()) == 0
    summary, model = json.loads(capsys.readouterr().out), read_model(Path("net.tflite").read_bytes())
    q = Port.of(model.tensors[model.inputs[0]]).quantization
    (end,) = summary["inputs"]
    assert (end["shape"], end["scales"], end["zero_points"]) == ([1, 3, 8, 6], [*q.scales], [*q.zero_points])
    assert (summary["outputs"][0]["dtype"], summary["resolver"]) == ("float32", ["ethos-u", "DEQUANTIZE"])


def test_a_float_input_that_does_not_fit_is_named_with_the_way_out(expected, capsys):
    assert main(f"{COMPILE} --sram 512".split()) == 1
    assert (
        "float32 input takes 576 bytes, and a quarter of that with --input-type int8"
        in capsys.readouterr().err
    )
    assert main(f"{COMPILE} --sram 512 --input-type int8".split()) == 0


def test_ir_with_loops_beside_an_npu_gives_only_c(expected, capsys):
    Path("loops.mlir").write_text(
        str(transform("net.onnx", "ethos-u55-128", calibrate="x.npz", passes="npu-to-c"))
    )
    assert main(["compile", "loops.mlir", "-o", "c"]) == 0
    assert Path("c/model.c").exists()
    with pytest.raises(SystemExit):
        main(["compile", "loops.mlir", "--emit", "tflite"])
    assert "the IR holds loops" in capsys.readouterr().err
