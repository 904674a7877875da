import csv
import io
import json
import random
import re
from pathlib import Path

import numpy as np
import pytest

import rabbet
from rabbet.tools.main import main
from tests.support.hpu import as_hardware, as_mockup, random_iops, schedule
from tests.support.traces import NAMES, named_model


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trace")
    (folder / "model.tflite").write_bytes(named_model())
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for aim in ("speed", "memory"):
            main(f"compile model.tflite --target ethos-u55-128 --optimize {aim} -o {aim}.tflite".split())
            main(f"run {aim}.tflite --trace {aim}.json".split())
    events = schedule(random_iops(0, 2, 6))
    traces = {"hardware.json": as_hardware(events).encode(), "mockup.json": as_mockup(events).encode()}
    return traces | {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def command(files, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, data in files.items():
        Path(name).write_bytes(data)

    def command(line):
        capsys.readouterr()
        return main(line.split()), *capsys.readouterr()

    return command


def test_the_map_beside_a_build_names_its_layers(command):
    _, out, _ = command("trace speed.json --json")
    tables = json.loads(out)
    assert {row["layer"] for row in tables["layers"]} == set(NAMES)
    assert tables == {"format": 1} | rabbet.trace_tables("speed.json")
    assert (
        tables["summary"][0]["cycles"]
        == json.loads(command("run speed.tflite --json")[1])["estimate"]["cycles"]
    )


def test_run_estimates_for_the_target_that_was_compiled_for(command):
    Path("slow.toml").write_text('extends = "ethos-u55-128"\n[devices.flash]\nbytes_per_cycle = 0.25\n')
    compiled = json.loads(command("compile model.tflite --target slow.toml -o slow.tflite --json")[1])
    estimate = json.loads(command("run slow.tflite --json")[1])["estimate"]
    assert (estimate["target"], estimate["cycles"]) == ("slow", compiled["cycles"])


def test_a_stale_map_is_not_believed(command):
    Path("speed.layers.json").write_bytes(Path("memory.layers.json").read_bytes())
    status, _, err = command("run speed.tflite --trace new.json")
    assert (status, "another build, so it is not used" in err) == (0, True)
    assert all(step.layer.startswith("#") for step in rabbet.read_trace("new.json").steps)
    status, _, err = command("run speed.tflite --trace speed.json --layers memory.layers.json")
    assert (status, "another build" in err) == (1, True)
    assert rabbet.read_trace("speed.json").steps[0].layer in NAMES


def test_names_stay_text(command):
    _, text, _ = command("trace speed.json")
    assert "estimated" in text and "\x1b" not in text and r"\x1b[31m" in text
    rows = list(csv.DictReader(io.StringIO(command("trace speed.json --csv")[1])))
    assert {"'=1+1", "höhe"} < {row["layer"] for row in rows}
    assert sum(int(row["cycles"]) for row in rows) == rabbet.read_trace("speed.json").cycles


def test_two_traces_side_by_side(command):
    tables = json.loads(command("trace speed.json memory.json --json")[1])
    change = rabbet.read_trace("memory.json").cycles - rabbet.read_trace("speed.json").cycles
    assert tables["summary"][0]["change"] == sum(row["change"] for row in tables["layers"]) == change > 0
    assert tables == {"format": 1} | rabbet.compare_traces("speed.json", "memory.json")
    assert "before" in command("trace hardware.json speed.json")[1]


def test_top_keeps_the_heaviest_rows(command):
    rows = json.loads(command("trace speed.json --table layers --top 1 --json")[1])["layers"]
    assert [row["layer"] for row in rows] == [NAMES[4]]


def test_an_hpu_trace_converts_for_perfetto(command):
    status, text, _ = command("trace hardware.json --clock 100 --save saved.json")
    assert (status, "Batches of bootstraps" in text) == (0, True)
    saved = rabbet.read_trace("saved.json")
    assert saved.microseconds(saved.cycles) == saved.cycles / 100


@pytest.mark.parametrize("name", ["speed.json", "hardware.json", "mockup.json"])
def test_a_file_saved_by_an_editor_reads_the_same(command, name):
    text = json.dumps(json.loads(Path(name).read_bytes()), indent=1, sort_keys=True)
    Path("saved.json").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert command("trace saved.json --json") == command(f"trace {name} --json")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "is empty"),
        (b"[]", "no events"),
        (b"[" * 100_000, "is not a trace"),
        (b"\xff\xfe", "not text in UTF-8"),
        (b'{"traceEvents": []}', "otherData"),
        (b'{"traceEvents": 1, "otherData": {"rabbet_format": 2}}', "format 2"),
        (b'[{"timestamp": 1, "cmd": "JUMP", "state": {"sync_id": 0}}]', "'JUMP' is not a command"),
    ],
    ids=range(7),
)
def test_bad_files_are_refused(command, contents, message):
    Path("bad.json").write_bytes(contents)
    status, out, err = command("trace bad.json")
    assert (status, out, message in err) == (1, "", True)


@pytest.mark.parametrize("name", ["speed.json", "hardware.json", "mockup.json"])
def test_damaged_files_give_a_result_or_a_refusal(command, name):
    rng, text, statuses = random.Random(name), Path(name).read_text("utf-8"), set()
    values = list(re.finditer(r'\d+|"\w+"|null', text))
    for _ in range(100):
        value = rng.choice(values)
        other = rng.choice(["0", "-1", "1e400", "null", "[]", "{}", "9" * 30, rng.choice(values)[0]])
        Path("bad.json").write_text(text[: value.start()] + other + text[value.end() :], "utf-8")
        statuses.add(command("trace bad.json --save out.json")[0])
    assert statuses == {0, 1}


@pytest.mark.parametrize(
    "line",
    [
        "trace speed.json --csv --table units --table layers",
        "trace speed.json --top 0",
        "trace speed.json --save speed.json",
        "run speed.tflite --trace speed.tflite",
        "run speed.tflite --trace x --report x",
        "run speed.tflite --model model.tflite",
    ],
)
def test_wrong_usage(command, line):
    with pytest.raises(SystemExit, match="2"):
        command(line)


def test_the_library_runs_as_the_command_does(command):
    images = np.random.default_rng(0).integers(-128, 128, (3, 16, 16, 3), np.int8)
    np.savez("x.npz", images)
    command("run speed.tflite --input x.npz --output y.npz")
    for inputs in (images, [images], {"t0": images}, "x.npz"):
        np.testing.assert_array_equal(
            rabbet.run("speed.tflite", inputs).outputs[0], np.load("y.npz")["chances"]
        )
    assert rabbet.run("speed.tflite", images, check="model.tflite").passed
    with pytest.raises(rabbet.RabbetError, match="must have the shape"):
        rabbet.run("speed.tflite", images[:, :8])
