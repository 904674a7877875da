"""Opens a page in headless chromium."""

import os
import subprocess
import tempfile

_FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync""".split()  # noqa: SIM905


def browse(page, *flags):
    """What chromium prints."""
    as_root = ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        line = ["chromium", *_FLAGS, *flags, *as_root, f"--user-data-dir={profile}", page.as_uri()]
        return subprocess.run(line, capture_output=True, check=True, encoding="utf-8", timeout=180).stdout
