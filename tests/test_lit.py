"""Runs each lit test, so that one command runs everything."""

import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parent


@pytest.mark.parametrize("file", sorted(str(path.relative_to(TESTS)) for path in TESTS.rglob("*.mlir")))
def test_lit(file):
    done = subprocess.run(
        [Path(sys.executable).with_name("lit"), "-v", TESTS / file], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
