"""A slice of `benchmarks.mutations`."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.mutations import KINDS


def test_no_mutant_crashes_hangs_or_gives_a_wrong_result():
    root = Path(__file__).parents[1]
    command = [sys.executable, "-m", "benchmarks.mutations", "--count", "8", "--verbose"]
    done = subprocess.run(
        command, cwd=root, env=os.environ | {"PYTHONPATH": str(root)}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(f"Refused {kind}" in done.stdout for kind in KINDS) and "Match a runtime tflite" in done.stdout
