"""What a program that embeds rabbet relies on."""

import gc
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import rabbet
from tests.support import onnx_models
from tests.support.networks import bottlenecks, chain

TARGET = "ethos-u55-128"


def test_importing_loads_nothing_else():
    code = "import sys, rabbet; print([m for m in sys.modules if m.startswith(('rabbet.', 'xdsl', 'numpy'))])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_every_form_of_a_model_gives_the_same_bytes(tmp_path, capfd):
    net = onnx_models.Net()
    model = net.model(net.qdq(net.Sigmoid(net.qdq(net.input(1, 8), 0.1)), 0.01))
    (path := tmp_path / "model.onnx").write_bytes(before := model.SerializeToString())
    forms = model, before, path, str(path), rabbet.transform(model, TARGET, passes="canonicalize-npu")
    assert len({rabbet.compile(form, TARGET).data for form in forms}) == 1
    assert model.SerializeToString() == before
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "name",
    [
        "compile",
        "estimate",
        "sketch",
        "pareto",
        "transform",
        "run",
        "trace",
        "read_trace",
        "trace_tables",
        "report",
        "bank",
        "assemble",
        "disassemble",
    ],
)
def test_a_missing_file_is_in_the_family(name, tmp_path):
    with pytest.raises(rabbet.RabbetError, match="missing.json"):  # noqa: RUF043
        getattr(rabbet, name)(tmp_path / "missing.json")


def test_an_error_has_its_layer_and_location(tmp_path):
    net = onnx_models.Net()
    (path := tmp_path / "model.onnx").write_bytes(net.model(net.Det(net.input(2, 2))).SerializeToString())
    with pytest.raises(rabbet.RabbetError) as caught:
        rabbet.compile(path, TARGET)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.layer, error.location) == ("det0", str(path))
    assert str(error).startswith(f"{path}: layer 'det0': Det is not supported")
    with pytest.raises(rabbet.RabbetError, match="no-such-pass"):
        rabbet.transform(path, TARGET, passes="no-such-pass")


@pytest.mark.parametrize("options", [{}, {"sram": 9000}, {"optimize": "memory"}])
def test_an_estimate_is_close_to_the_build(options):
    model = bottlenecks(16, 1)
    estimate, compiled = rabbet.estimate(model, TARGET, **options), rabbet.compile(model, TARGET, **options)
    assert estimate.sram == pytest.approx(compiled.sram, rel=0.05)
    assert estimate.cycles == pytest.approx(compiled.cycles, rel=0.15)


def test_an_estimate_refuses_what_a_build_would():
    with pytest.raises(rabbet.RabbetError, match="--sram"):
        rabbet.estimate(chain(1), TARGET, sram=64)
    with pytest.raises(rabbet.RabbetError, match="only for an Ethos-U"):
        rabbet.estimate(chain(1), "host")


def test_threads_do_not_disturb_each_other():
    jobs = [(chain(2, 6, seed=seed), target) for seed in range(2) for target in (TARGET, "ethos-u65-256")]
    with ThreadPoolExecutor(len(jobs)) as pool:
        together = list(pool.map(lambda job: rabbet.compile(*job).data, jobs))
    assert together == [rabbet.compile(*job).data for job in jobs]


@pytest.mark.parametrize("target", [TARGET, "host"])
def test_a_result_can_go_to_another_process(target):
    compiled = rabbet.compile(chain(2, 6), target)
    copy = pickle.loads(pickle.dumps(compiled))
    for member in ("data", "sram", "cycles", "npu_layers", "schedule"):
        assert getattr(copy, member) == getattr(compiled, member)


def test_a_compile_leaves_nothing_behind():
    def objects_after(models):
        for model in models:
            rabbet.compile(model, TARGET)
        gc.collect()
        return len(gc.get_objects())

    models = [chain(2, 6, seed=seed) for seed in range(12)]
    warm = objects_after(models[:4])
    assert objects_after(models[4:]) - warm < 400  # one module has thousands


def test_the_manual_runs(monkeypatch, capsys):
    monkeypatch.chdir(Path(__file__).parents[2])
    blocks = re.findall(r"```python\n(.*?)```", Path("docs/library.md").read_text(), re.DOTALL)
    for block in blocks:
        exec(block, {})
    assert len(capsys.readouterr().out.splitlines()) >= len(blocks) > 0
