"""Sizes, shapes and names as people type them on a command line."""

from __future__ import annotations

import argparse
import re
from decimal import Decimal

_GROUPED = r"\d{1,3}(?:,\d{3})+|\d+(?:_\d+)*"


def parse_size(text: str) -> int:
    """Bytes from `393216`, `0x60000`, `384K`, `384 KiB` or `1.5M`. K is 1024."""
    if re.fullmatch(r"0x0*[1-9a-f][0-9a-f]*", text, re.IGNORECASE):
        return int(text, 16)
    match = re.fullmatch(rf"((?:{_GROUPED})(?:\.\d+)?) *(?:([kmg])i?)?b?", text.strip(), re.IGNORECASE)
    size = (
        Decimal(match[1].replace(",", "")) * 1024 ** " kmg".index((match[2] or " ").lower()) if match else 0
    )
    if size < 1 or (match and not match[2] and size % 1):
        raise argparse.ArgumentTypeError(f"{text!r} is not a size such as 393216, 384K or 1.5M")
    return int(size)


def parse_count(text: str) -> int:
    """A positive whole number such as `250000`, `250,000` or `2.5e5`."""
    match = re.fullmatch(rf"(?:{_GROUPED})|\d+(?:\.\d+)?e\d\d?", text.strip(), re.IGNORECASE)
    count = int(Decimal(match[0].replace(",", ""))) if match else 0
    if count < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return count


def parse_shape(text: str) -> tuple[str, tuple[int, ...]]:
    """An input's name, which may be empty, and its shape, from `image=1,3,240,320` or `1x3x240x320`."""
    name, _, sizes = text.rpartition("=")
    if not re.fullmatch(r"[\[(]? *[1-9]\d*( *[,xX] *[1-9]\d*)* *[\])]?", sizes.strip()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as 1,3,240,320 or NAME=1,3,240,320")
    return name, tuple(map(int, re.findall(r"\d+", sizes)))


def parse_pair(text: str) -> tuple[str, str]:
    first, _, second = text.partition("=")
    if not (first and second):
        raise argparse.ArgumentTypeError(f"{text!r} is not a pair of names such as h_in=h_out")
    return first, second
