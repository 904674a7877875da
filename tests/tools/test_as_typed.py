"""Files as people save them work like clean ones, and a misspelt word gets a suggestion."""

import json
import re
import shlex
import sys
from pathlib import Path

import numpy as np
import pytest

import rabbet
from rabbet.dialects.registry import ATTRIBUTE_KEYS
from rabbet.tools import main, opt
from tests.support.networks import chain, stages
from tests.support.tflite_models import Net

EXAMPLES = Path(rabbet.__file__).parents[1] / "examples"
NPU = "ethos-u55-128"
COMPILE = f"compile m.tflite --target {NPU}"
MODEL = chain(2, size=8, channels=16)


@pytest.fixture(scope="module")
def texts():
    compiled = rabbet.compile(MODEL, NPU)
    return {
        "toml": f'extends = "{NPU}"\nname = "board"\n[devices.flash]\nread_latency = 30 # cycles\n',
        "ini": "[System_Config.A]\ncore_clock=4e8\naxi1_port=Dram\n[Memory_Mode.B]\nconst_mem_area=Axi1\n",
        "json": compiled.schedule.to_json().decode(),
        "s": rabbet.disassemble(compiled.module),
        "mlir": stages(MODEL)["import"],
        "bank.json": (EXAMPLES / "banking/kernels.json").read_text("utf-8"),
        "bank.mlir": (EXAMPLES / "banking/cores.mlir").read_text("utf-8"),
    }


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Gives the status and all that was printed."""
    monkeypatch.chdir(tmp_path)
    Path("m.tflite").write_bytes(MODEL)

    def run(line):
        is_opt = line.startswith("opt ")
        monkeypatch.setattr(sys, "argv", ["rabbet", *shlex.split(line)[is_opt:]])
        try:
            status = (opt if is_opt else main).main()
        except SystemExit as usage:
            status = usage.code
        return status, "".join(capsys.readouterr())

    return run


READERS = {
    "toml": "compile m.tflite --target {}",
    "ini": "m.tflite --config {} --system-config A --memory-mode B",
    "json": f"{COMPILE} --schedule {{}}",
    "s": "disasm {} --emit hex",
    "mlir": "opt {}",
    "bank.json": "bank {} --only lenet_weights",
    "bank.mlir": "bank {}",
}


@pytest.mark.parametrize(
    ("suffix", "line"), [*READERS.items(), ("mlir", f"compile {{}} --target {NPU} -o o")]
)
def test_a_file_from_windows(run, texts, suffix, line):
    Path(f"clean.{suffix}").write_text(texts[suffix], "utf-8")
    Path("Mes modèles").mkdir()
    saved = Path(f"Mes modèles/É 1.{suffix.upper()}")
    saved.write_text(texts[suffix].rstrip(), "utf-8-sig", newline="\r\n")
    clean = run(line.format(f"clean.{suffix}"))
    assert clean[0] == 0 and run(line.format(f"'{saved}'")) == clean
    saved.write_text(texts[suffix], "utf-16")
    status, message = run(line.format(f"'{saved}'"))
    assert status == 1 and "utf-8" in message.lower()


@pytest.mark.parametrize(
    ("suffix", "right", "wrong"),
    [
        ("toml", "extends", "extend"),
        ("toml", "read_latency", "read_latancy"),
        ("ini", "core_clock", "core_clk"),
        ("json", "tile", "tlie"),
        ("json", "t6", "t66"),
        ("mlir", "stride", "strid"),
        ("mlir", "npu.names", "npu.nmes"),
        ("bank.json", "loops", "lopos"),
        ("bank.mlir", "mem.unroll", "mem.unrol"),
    ],
)
def test_a_misspelt_word_in_a_file(run, texts, suffix, right, wrong):
    Path(name := f"typo.{suffix}").write_text(texts[suffix].replace(right, wrong), "utf-8")
    status, message = run(READERS[suffix].format(name))
    assert status == 1 and re.search(rf"did you mean '?{right}'?\?", message)


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("compil m.tflite", "compile"),
        (f"{COMPILE} --srma 4K", "--sram"),
        (f"{COMPILE} --optimize sped", "speed"),
        (f"{COMPILE}:Sram_Onyl", "Sram_Only"),
        ("m.tflite --optimse Size", "--optimise"),
        ("opt m.tflite -p 'canonicalize-npu, form-layer'", "form-layers"),
        ("opt m.tflite --exceute", "--execute"),
        ("opt m.tflite -f tflit", "tflite"),
        ("opt m.tflite -p attach-target{traget=host}", "target"),
        ("opt m.tflite -p retype-ends{input=flaot32}", "float32"),
        (f"bank {shlex.quote(str(EXAMPLES))}/banking/kernels.json --only lenet_weight", "lenet_weights"),
    ],
)
def test_a_misspelt_word_in_a_command(run, line, meant):
    status, message = run(line)
    assert status and f"did you mean {meant}?" in message


@pytest.mark.parametrize(
    ("call", "meant"),
    [
        (lambda: rabbet.compile(MODEL, NPU, precision="int168"), "int16x8"),
        (lambda: rabbet.compile(MODEL, NPU, input_type="flaot32"), "float32"),
        (lambda: rabbet.compile(MODEL, NPU, callibrate="x.npz"), "calibrate"),
        (lambda: rabbet.compile(MODEL, "gap9").c_files(power_measurment=True), "power_measurement"),
        (lambda: rabbet.bank(EXAMPLES / "banking/kernels.json", max_bank=8), "max_banks"),
        (lambda: rabbet.transform(MODEL, NPU, passes="alocate"), "allocate"),
        (lambda: rabbet.disassemble(rabbet.compile(MODEL, NPU).data, level="regsters"), "registers"),
    ],
)
def test_a_misspelt_word_in_python(call, meant):
    with pytest.raises((rabbet.RabbetError, TypeError), match=rf"did you mean {meant}\?"):
        call()


def test_misspelt_arrays_do_not_go_to_each_others_inputs():
    net = Net()
    ends = net.input((1, 4)), net.input((1, 4))
    net.model.tensors[0].name, net.model.tensors[1].name = "minuend", "subtrahend"
    compiled, codes = rabbet.compile(net.finish(net.binary("SUB", *ends)), NPU), np.zeros((1, 4), np.int8)
    with pytest.raises(rabbet.RabbetError, match="did you mean 'subtrahend'"):
        rabbet.run(compiled, {"subtrahent": codes, "minuent": codes})


def test_numbered_arrays_go_by_position_although_all_resemble_one_input():
    net = Net()
    ends = net.input((1, 4)), net.input((1, 4))
    net.model.tensors[0].name, net.model.tensors[1].name = "input", "onnx::Sub_1"
    compiled = rabbet.compile(net.finish(net.binary("SUB", *ends)), NPU)
    high, low = np.full((1, 4), 50, np.int8), np.full((1, 4), -50, np.int8)
    numbered = rabbet.run(compiled, {"input_0": high, "input_1": low})
    named = rabbet.run(compiled, {"onnx::Sub_1": low, "input": high})
    np.testing.assert_array_equal(numbered.outputs[0], named.outputs[0])


def test_json_faults_have_a_line_and_no_key_counts_twice(run, texts):
    for text, words in [(texts["json"].replace("\n]", ",\n]"), "line "), ('{"sram": 1, "sram": 2}', "twice")]:
        Path("s.json").write_text(text)
        assert words in run(f"{COMPILE} --schedule s.json")[1]


def test_a_folder_of_c_that_git_gave_other_line_ends_is_still_ours(run):
    assert run("compile m.tflite --target host -o c")[0] == 0
    for path in Path("c").iterdir():
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert run("compile m.tflite --target host -o c --prefix other")[0] == 0
    assert (
        not Path("c/model.c").exists() and json.loads(Path("c/rabbet.json").read_bytes())["prefix"] == "other"
    )


def test_every_attribute_that_the_passes_leave_is_known():
    keys = set(re.findall(r"[{,] ?(\w+\.\w+) = ", "".join(stages(MODEL).values())))
    assert keys and keys <= set(ATTRIBUTE_KEYS)
