"""Reads a user's file, if it is one that can be read whole."""

from __future__ import annotations

from pathlib import Path

from rabbet.dialects.npu.capacity import MOST_FILE_BYTES
from rabbet.errors import RabbetError, refusing


@refusing()
def read_file(path: Path) -> bytes:
    require_readable(path)
    return path.read_bytes()


def require_readable(path: Path) -> None:
    if (size := path.stat().st_size) > MOST_FILE_BYTES:
        raise RabbetError(f"a file may have {MOST_FILE_BYTES:,} bytes, not {size:,}", location=str(path))
    if path.is_char_device() or path.is_block_device():
        raise RabbetError("this is a device, not a file", location=str(path))


def require_contents(data: bytes) -> None:
    """Refuses what a failed export or checkout leaves in a model's place."""
    if not data:
        raise RabbetError("the model file is empty; export or download it again")
    if data.startswith(b"version https://git-lfs"):
        raise RabbetError("the file is a Git LFS pointer, not the model; fetch that with `git lfs pull`")
