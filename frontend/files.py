"""Reads a user's file, if it is one that can be read whole."""

from __future__ import annotations

from pathlib import Path
from typing import TypeVar

import msgspec

from rabbet.dialects.npu.capacity import MOST_FILE_BYTES
from rabbet.dialects.spelling import convert
from rabbet.errors import RabbetError, refusing

T = TypeVar("T")


@refusing()
def read_file(path: Path) -> bytes:
    require_readable(path)
    return path.read_bytes()


def read_text(path: Path) -> str:
    try:
        return read_file(path).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise RabbetError("this is not text in UTF-8; save it as that", location=str(path)) from None


def read_json(path: Path, kind: type[T], what: str) -> T:
    """`what` says what the file should be."""
    try:
        return convert(msgspec.json.decode(read_text(path)), kind)
    except (msgspec.DecodeError, RecursionError) as error:
        raise RabbetError(f"this is not {what}: {error}", location=str(path)) from None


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
