"""Whatever a model calls its layers and tensors, the name stays text in every output."""

import csv
import io
import json
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

from rabbet.tools.main import main
from tests.support.c_builds import needs_cc
from tests.support.tflite_models import Net

ODD = '=cmd|"a\'b" */ /* // ; # $(shell false) {{7*7}} [red] </script><img src=x> \x1b[31m\r\n\t\0 ??/ é😀 \\'
MODEL = 'mé "x".tflite'
COMPILE = "compile", MODEL, "--target", "ethos-u55-128"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert main(arguments) == status
        printed = "".join(capsys.readouterr())
        assert not set(printed) & set("\x1b\r\0")
        return printed

    return run


def write_model(name):
    """Two layers, which are both outputs, and a third on the CPU."""
    net = Net()
    first = net.conv(net.input((1, 4, 4, 3)), 8)
    second = net.conv(first, 8)
    ends = first, second, net.convert(second, np.float32)
    for index, tensor in enumerate(net.model.tensors):
        tensor.name = f"{name}{index}"
    Path(MODEL).write_bytes(net.finish(*ends))
    return [f"{name}{index}" for index in ends]


@pytest.mark.parametrize("name", [ODD, "L" * 70_000], ids=["odd", "long"])
def test_text_that_is_read_back_gives_the_same_program_and_names(run, name):
    layers = write_model(name)
    summary = json.loads(run(*COMPILE, "-o", "a.tflite", "--save-schedule", "s.json", "--json"))
    assert sorted(summary["npu_layers"]) == layers[:2]
    run(*COMPILE, "--schedule", "s.json", "-o", "scheduled.tflite")
    run(*COMPILE, "--emit", "mlir", "-o", "a.mlir")
    run("compile", "a.mlir", "-o", "parsed.tflite")
    run(*COMPILE, "--emit", "asm", "-o", "a.s")
    run("asm", "a.s", "--into", "a.tflite", "-o", "assembled.tflite")
    for other in ("scheduled", "parsed", "assembled"):
        assert Path(f"{other}.tflite").read_bytes() == Path("a.tflite").read_bytes()
    assert sorted(json.loads(Path("parsed.layers.json").read_bytes())["names"]) == layers[:2]
    run("run", "a.tflite", "--check", MODEL, "--output", "y.npz")
    assert len(set(np.load("y.npz"))) == 3
    run(*COMPILE, "--sram", "16", status=1)


def test_pages_and_tables(run):
    layers = write_model(ODD)
    run(*COMPILE, "-o", "a.tflite", "--report", "r.html")
    tags, page, text = [], HTMLParser(), Path("r.html").read_text("utf-8")
    page.handle_starttag = lambda tag, _: tags.append(tag)
    page.feed(text)
    assert "img" not in tags and "&lt;/script&gt;&lt;img src=x&gt;" in text
    run("run", "a.tflite", "--trace", "t.json")
    run("trace", "t.json")
    assert {row["layer"] for row in json.loads(run("trace", "t.json", "--json"))["layers"]} == set(layers[:2])
    _, *rows = csv.reader(io.StringIO(run("trace", "t.json", "--csv")))
    assert [row[0][:6] for row in rows] == ["'=cmd|"] * 2


@needs_cc
@pytest.mark.parametrize("target", ["host", "gap9"])
def test_c(run, target):
    write_model(ODD)
    run("compile", MODEL, "--target", target, "-o", "c é")
    assert "bit-exact" in run("run", "c é", "--check", MODEL)
