"""Sizes as people write them."""

from __future__ import annotations

import re
from decimal import Decimal

from rabbet.errors import RabbetError

GROUPED_DIGITS = r"\d{1,3}(?:,\d{3})+|\d+(?:_\d+)*"

Size = int | str
"""Bytes, or text such as `"256K"`."""


def budget(size: Size | None) -> int | None:
    return size_in_bytes(size) if isinstance(size, str) else size


def size_in_bytes(text: str) -> int:
    """Bytes from `393216`, `0x60000`, `384K`, `384 KiB` or `1.5M`. K is 1024."""
    if re.fullmatch(r"0x0*[1-9a-f][0-9a-f]*", text, re.IGNORECASE):
        return int(text, 16)
    match = re.fullmatch(rf"((?:{GROUPED_DIGITS})(?:\.\d+)?) *(?:([kmg])i?)?b?", text.strip(), re.IGNORECASE)
    size = (
        Decimal(match[1].replace(",", "")) * 1024 ** " kmg".index((match[2] or " ").lower()) if match else 0
    )
    if size < 1 or (match and not match[2] and size % 1):
        raise RabbetError(f"{text!r} is not a size such as 393216, 384K or 1.5M")
    return int(size)
