"""What Arm's driver is handed: a header that names the hardware, then the command stream."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from rabbet.dialects.ethosu.operations import Npu
from rabbet.errors import RabbetError
from rabbet.targets.description import builtin_names, load_target

_MAGIC = int.from_bytes(b"COP1", "little")
_CONFIGURE, _STREAM, _NOP = 1, 2, 5
"""The driver's actions, in the low byte of a word."""
_CONFIGURE_WORD = 0x00100000 | _CONFIGURE
_ARCHITECTURE = 0x10066001
_PRODUCTS = {55: 0, 65: 1}
_MOST_WORDS = (1 << 22) - 1


def builtin_name(npu: Npu) -> str:
    """The name of the built-in target that has this hardware."""
    return f"ethos-u{npu.product}-{npu.macs}"


def _configuration(npu: Npu) -> int:
    return npu.macs.bit_length() - 1 | npu.banks * npu.cores << 8 | _PRODUCTS[npu.product] << 28


def wrap(npu: Npu, words: Sequence[int]) -> bytes:
    count = len(words)
    if count > _MOST_WORDS:
        raise RabbetError(f"the command stream has {4 * count} bytes, but must stay below 16 MiB")
    header = [_MAGIC, _CONFIGURE_WORD, _configuration(npu), _ARCHITECTURE]
    header += [_NOP] * 3  # so that the stream starts on a 16-byte boundary
    header.append(_STREAM | count >> 16 << 8 | (count & 0xFFFF) << 16)
    return np.array([*header, *words], "<u4").tobytes()


def unwrap(payload: bytes) -> tuple[Npu, list[int]]:
    words: list[int] = np.frombuffer(payload, "<u4", len(payload) // 4).tolist()
    if len(payload) % 4 or len(words) < 5 or words[0] != _MAGIC or words[1] & 0xFF != _CONFIGURE:
        raise RabbetError("the Ethos-U payload does not open with a COP1 header")
    npu = _configured(words[2])
    if words[3] >> 20 != _ARCHITECTURE >> 20:
        raise RabbetError(f"the Ethos-U payload is for the architecture {words[3]:#010x}, not version 1.0")
    start = next((index + 1 for index in range(4, len(words)) if words[index] != _NOP), len(words))
    action, stream = words[start - 1], words[start:]
    if action & 0xFF != _STREAM or start % 4:
        raise RabbetError("the Ethos-U payload has no command stream on a 16-byte boundary")
    if (count := action >> 16 | (action >> 8 & 0xFF) << 16) != len(stream):
        raise RabbetError(f"the Ethos-U payload announces {count} words of commands, but has {len(stream)}")
    return npu, stream


def _configured(word: int) -> Npu:
    for product, number in _PRODUCTS.items():
        name = f"ethos-u{product}-{1 << (word & 0xF)}"
        if number == word >> 28 and name in builtin_names():
            npu = load_target(name).npu
            if (word ^ _configuration(npu)) & ~0xF0 == 0:  # bits 4 to 7 give a version
                return npu
    raise RabbetError(f"the payload's configuration {word:#010x} is that of no Ethos-U55 or Ethos-U65")
