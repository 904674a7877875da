"""Writes output so that a failure leaves earlier files as they were, and no input is lost."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from rabbet.errors import RabbetError


def write_whole(path: Path, data: bytes) -> None:
    write_all({path: data})


def write_all(files: Mapping[Path, bytes]) -> None:
    """No file is replaced until all are written."""
    partials: dict[Path, Path] = {}
    try:
        for path, data in files.items():
            if path.exists() and not path.is_file():  # /dev/stdout and pipes cannot be replaced
                path.write_bytes(data)
            else:
                real = path.resolve()
                partials[path] = real.with_name(f".{real.name}.{os.getpid()}")
                partials[path].write_bytes(data)
        for path, partial in partials.items():
            partial.replace(path.resolve())
    except OSError as error:
        raise RabbetError(f"cannot write {path}: {error.strerror}") from error
    finally:
        for partial in partials.values():
            if partial.exists():
                partial.unlink()


def clash(read: Mapping[str, Path | None], written: Mapping[str, Path | None]) -> str | None:
    """Says which output would overwrite an input or another output. The keys say what each file is."""
    taken = {path.resolve(): role for role, path in read.items() if path}
    for role, path in written.items():
        if path and (owner := taken.setdefault(path.resolve(), role)) != role:
            return f"{role} would overwrite {owner}, {path}"
    return None
