from io import BytesIO

import numpy as np
import pytest
from ethosu.vela.vela import main as vela

import rabbet
from rabbet.lowering.ethosu_to_raw import emit_raw
from rabbet.sim.ethosu import Memory, Region, Stream
from rabbet.sim.oracles.tflite import Reference
from tests.support.tflite_models import Net, random_inputs


def two_ended():
    net = Net(1)
    image, vector = net.input((1, 12, 9, 3)), net.input((4, 8))
    return net.finish(net.fully_connected(vector, 5), net.conv(net.conv(image, 16, 3), 4, 3))


def raw(model, target):
    return np.load(BytesIO(emit_raw(rabbet.compile(model, target).module)), allow_pickle=True)


class Driver:
    """Runs a raw file of int8 tensors from nothing but its arrays, as firmware would."""

    def __init__(self, file):
        self.file = file
        self.regions = [Memory.constant(file["weight_data"].tobytes()).whole()]
        self.regions += [Memory(int(file[f"{name}_size"])).whole() for name in ("scratch", "scratch_fast")]
        for region, size, q in zip(
            self.ports("variable"), file["variable_elem_size"], file["variable_quantization"], strict=True
        ):
            region.store(np.full(region.size // size, q["zero_point"][0], f"i{size}"))

    def ports(self, kind):
        columns = (self.file[f"{kind}_{key}"] for key in ("region", "offset", "shape", "elem_size"))
        return [
            Region(self.regions[region].memory, int(offset), int(shape.prod() * size))
            for region, offset, shape, size in zip(*columns, strict=True)
        ]

    def run(self, inputs):
        for region, array in zip(self.ports("input"), inputs, strict=True):
            region.store(array)
        Stream.from_payload(self.file["cmd_data"].tobytes(), self.regions).run()
        return [region.data.view(np.int8).tolist() for region in self.ports("output")]


def assert_exact(file, model):
    driver, reference = Driver(file), Reference(model)
    for seed in range(3):
        inputs = random_inputs(model, seed)
        assert driver.run(inputs) == [output.ravel().tolist() for output in reference.run(inputs)]


@pytest.mark.parametrize("target", ["ethos-u55-128", "ethos-u65-256"])
def test_the_file_has_velas_arrays_and_runs_as_velas_does(target, tmp_path):
    model = two_ended()
    (tmp_path / "m.tflite").write_bytes(model)
    vela(
        [
            f"{tmp_path}/m.tflite",
            f"--accelerator-config={target}",
            "--output-format=raw",
            f"--output-dir={tmp_path}",
        ]
    )
    ours, theirs = raw(model, target), np.load(tmp_path / "m_vela.npz", allow_pickle=True)
    assert sorted(ours) == sorted(theirs)
    for key in theirs:
        assert (ours[key].dtype.kind, ours[key].shape) == (theirs[key].dtype.kind, theirs[key].shape), key
        if key.endswith(("_region", "put_shape", "_elem_size", "_quantization")):
            assert repr(ours[key]) == repr(theirs[key]), key
    assert_exact(theirs, model)
    assert_exact(ours, model)


def test_state_is_listed_and_carries_over():
    net = Net(2)
    model = net.finish(net.lstm(net.input((1, 2, 8)), 8))
    file = raw(model, "ethos-u55-128")
    assert sorted(file["variable_elem_size"]) == [1, 2]
    assert_exact(file, model)


def test_a_layer_on_the_cpu_is_refused():
    net = Net(3)
    with pytest.raises(rabbet.RabbetError, match="raw format holds only the NPU's work"):
        raw(net.finish(net.convert(net.conv(net.input((1, 4, 4, 3)), 8), np.float32)), "ethos-u55-128")
