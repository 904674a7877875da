"""Reads the arrays of an .npz or .npy file."""

from __future__ import annotations

import io
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError

import numpy as np

from rabbet.dialects.npu.types import Array
from rabbet.errors import RabbetError


def read_arrays(path: Path) -> dict[str, Array]:
    data = path.read_bytes()
    try:
        loaded = np.load(io.BytesIO(data))
        arrays = {path.stem: loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error, TokenError) as error:
        raise RabbetError(f"{path} is not an intact .npz or .npy file of numbers") from error
    return {name: array for name, array in arrays.items() if isinstance(array, np.ndarray)}
