"""TFLite Micro's kernels abort the process that they run in."""

import numpy as np
import pytest

import rabbet
from rabbet.dialects.npu.types import quantized
from rabbet.errors import RabbetError
from rabbet.sim.oracles.tflite import Micro
from tests.support.tflite_models import Net


def add(dtype, result=None):
    net = Net(dtype=dtype)
    return net.finish(net.op("ADD", [net.input((2,)), net.input((2,))], (2,), result))


def test_an_abort_is_a_refusal_and_the_next_model_runs(tmp_path, capfd):
    (path := tmp_path / "add.tflite").write_bytes(add(np.int8, quantized(np.int8, 1e-8)))
    with pytest.raises(RabbetError, match="tflite-micro cannot run the model: it crashed with SIGABRT"):
        rabbet.run(rabbet.compile(add(np.int8), "ethos-u55-128"), check=path)
    (result,) = Micro(add(np.float32)).run([np.float32([1, 2]), np.float32([3, 5])])
    assert result.tolist() == [4, 7] and capfd.readouterr() == ("", "")


def test_a_refusal_gives_the_kernels_reason():
    for _ in range(2):
        with pytest.raises(RabbetError, match=r"cannot run the model: [^\0]*UINT8"):
            Micro(add(np.uint8)).run([np.zeros(2, np.uint8)] * 2)


def test_negation_that_rescales_is_right_and_has_no_reference(tmp_path):
    net = Net()
    x = net.input((3,), quantized(np.int8, 0.5, 10))
    (path := tmp_path / "neg.tflite").write_bytes(
        net.finish(net.op("NEG", [x], None, quantized(np.int8, 0.25)))
    )
    compiled = rabbet.compile(path, "ethos-u55-128")
    assert rabbet.run(compiled, np.int8([10, 11, 0])).outputs[0].tolist() == [0, -2, 20]
    with pytest.raises(RabbetError, match="its NEG ignores scales"):
        rabbet.run(compiled, check=path)
