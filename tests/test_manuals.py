"""Executes the examples of a manual in order. In the output of a command, `...` stands for anything."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("manual", ["assembly.md", "debugging.md"])
def test_the_examples_do_what_the_manual_says(manual, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    Path("examples").symlink_to(ROOT / "examples")
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs" / manual).read_text("utf-8"), re.M | re.S)
    assert blocks
    for language, text in blocks:
        if language == "asm":  # its first line names its file
            Path(text.split()[1]).write_text(text)
        elif language == "python":
            exec(text, {})
        else:
            for command, expected in (example.split("\n", 1) for example in text.split("$ ")[1:]):
                run = subprocess.run(
                    command, shell=True, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
                )
                assert doctest.OutputChecker().check_output(expected, run.stdout, doctest.ELLIPSIS), (
                    run.stdout
                )
