"""Writes a folder of generated files without harming anything else in it."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from rabbet.errors import RabbetError
from rabbet.lowering.loops_to_c.manifest import MANIFEST, fingerprint, read_manifest


def write_folder(folder: Path, files: Mapping[str, str]) -> None:
    """Replaces or removes only files that are as an earlier call left them, and only once all are written."""
    if folder.exists() and not folder.is_dir():
        raise RabbetError(f"C is written to a folder, but {folder} is a file")
    is_new = not folder.exists()
    partials = {name: folder / f".{name}.{os.getpid()}" for name in files}
    try:
        ours = _unedited(folder)
        for name, text in files.items():
            path = folder / name
            if (
                os.path.lexists(path)
                and name not in ours
                and not (path.is_file() and path.read_bytes() == text.encode())
            ):
                raise RabbetError(
                    f"{path} was edited, or is not rabbet's; move it away or choose another folder"
                )
        folder.mkdir(exist_ok=True)
        try:
            for name, partial in partials.items():
                partial.write_bytes(files[name].encode())
            for name, partial in partials.items():
                partial.replace(folder / name)
        finally:
            for partial in partials.values():
                partial.unlink(missing_ok=True)
            if is_new and not any(folder.iterdir()):
                folder.rmdir()
        for name in ours - files.keys():
            (folder / name).unlink()
    except OSError as error:
        raise RabbetError(f"cannot write {folder}: {error.strerror}") from error


def _unedited(folder: Path) -> set[str]:
    if not (folder / MANIFEST).exists():
        return set()
    written = read_manifest(folder).files
    listed = (path for path in folder.iterdir() if path.name in written and path.is_file())
    return {MANIFEST, *(path.name for path in listed if fingerprint(path.read_bytes()) == written[path.name])}
