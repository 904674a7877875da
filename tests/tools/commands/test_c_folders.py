"""`rabbet compile` writing folders of C, and `rabbet run` on them."""

import json
import subprocess
from pathlib import Path

import pytest

from rabbet.tools.main import main
from tests.support.c_builds import needs_cc
from tests.support.networks import chain

COMPILE = ["compile", "net.tflite", "--target", "host", "-o", "the c"]
FOLDER = Path("the c")


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CFLAGS", "-O0")
    Path("net.tflite").write_bytes(chain(1, size=4, channels=4))


def contents():
    return {path.name: path.read_bytes() for path in FOLDER.iterdir()}


@needs_cc
def test_a_folder_runs_and_checks(capsys):
    assert main([*COMPILE, "--json"]) == 0
    sram = json.loads(capsys.readouterr().out)["sram"]
    assert f"#define MODEL_ARENA_BYTES {sram}\n" in (FOLDER / "model.h").read_text()
    assert main(["run", "the c", "--check", "net.tflite", "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["passed"] and report["checks"][0]["distinct"] > 10 and report["nanoseconds"] > 0
    assert "build" not in contents()
    assert b"checksum" in subprocess.check_output(["make", "run"], cwd=FOLDER)

    Path("other.tflite").write_bytes(chain(1, size=4, channels=4, seed=1))
    assert main(["run", "the c", "--check", "other.tflite"]) == 1


def test_compiling_again_replaces_only_its_own_files():
    assert main(COMPILE) == 0
    (FOLDER / "notes.txt").write_text("mine")
    (FOLDER / "model.h").write_text("edited")
    assert main([*COMPILE, "--prefix", "other"]) == 0
    found = contents()
    assert (found["notes.txt"], found["model.h"]) == (b"mine", b"edited")
    assert "other.c" in found and "model.c" not in found


@pytest.mark.parametrize("compiled_before", [False, True])
def test_a_users_file_of_the_same_name_stops_everything(capsys, compiled_before):
    FOLDER.mkdir()
    if compiled_before:
        assert main(COMPILE) == 0
    (FOLDER / "main.c").write_text("mine")
    before = contents()
    assert main([*COMPILE, "--prefix", "other"]) == 1
    assert "main.c was edited, or is not rabbet's" in capsys.readouterr().err and contents() == before


def test_a_failure_while_writing_leaves_the_earlier_files(monkeypatch, capsys):
    assert main(COMPILE) == 0
    before, write = contents(), Path.write_bytes

    def full_disk(path, data):
        if b'"runners"' in data:  # the manifest, which is the last file
            raise OSError(28, "No space left on device")
        write(path, data)

    monkeypatch.setattr(Path, "write_bytes", full_disk)
    assert main([*COMPILE, "--prefix", "other"]) == 1
    assert "No space left" in capsys.readouterr().err and contents() == before


def test_a_missing_tool_is_named(monkeypatch, capsys):
    assert main(["compile", "net.tflite", "--target", "cortex-m55"]) == 0
    monkeypatch.setenv("PATH", "")
    assert main(["run", "net_rabbet"]) == 1
    assert "needs make and arm-none-eabi-gcc and qemu-system-arm" in capsys.readouterr().err


@needs_cc
def test_c_that_does_not_build_is_reported(capsys):
    assert main(COMPILE) == 0
    (FOLDER / "model.c").write_text("#error broken on purpose\n")
    assert main(["run", "the c"]) == 1
    assert "broken on purpose" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["run", "."], "has no rabbet.json"),
        (["run", "the c", "--on", "moon"], "cannot run on 'moon'"),
        ([*COMPILE[:-1], "the c/model.c"], "is a file"),
        ([*COMPILE, "--sram", "16"], "16"),
        ([*COMPILE, "--optimize", "memory", "--max-cycles", "9"], "only for an Ethos-U"),
    ],
)
def test_refusals(capsys, command, message):
    assert main(COMPILE) == 0
    before = contents()
    assert main(command) == 1
    assert message in capsys.readouterr().err and contents() == before


@pytest.mark.parametrize("more", [["--emit", "tflite"], ["--emit", "mlir", "--prefix", "a"]])
def test_wrong_usage(more):
    with pytest.raises(SystemExit, match="2"):
        main([*COMPILE, *more])
