"""Writes output so that a failure leaves an earlier file as it was."""

from __future__ import annotations

import os
from pathlib import Path

from rabbet.errors import RabbetError


def write_whole(path: Path, data: bytes) -> None:
    if path.exists() and not path.is_file():  # /dev/stdout and pipes cannot be replaced
        path.write_bytes(data)
        return
    real = path.resolve()
    partial = real.with_name(f".{real.name}.{os.getpid()}")
    try:
        partial.write_bytes(data)
        partial.replace(real)
    except OSError as error:
        raise RabbetError(f"cannot write {path}: {error.strerror}") from error
    finally:
        partial.unlink(missing_ok=True)
