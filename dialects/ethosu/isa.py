"""Every command of the Ethos-U55 and U65, with its code and its bit fields.

A command is a name and one unsigned value. Those from code 0x100 up set the register of that name;
the others start an operation or wait for one.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from xdsl.utils.exceptions import VerifyException

WORD_BYTES = 4
_FIRST_REGISTER = 0x100
_WIDE = 0x4000
"""Set in the code of a two-word command. The second word holds bits 0 to 31 of the value."""


class Command(NamedTuple):
    name: str
    value: int = 0


@dataclass(frozen=True)
class Field:
    name: str
    first_bit: int
    bits: int
    lowest: int = 0
    """Sizes start at 1 and are stored minus one. Fields that start below 0 are two's complement."""
    choices: tuple[str | None, ...] = ()
    """The name of each value of an enumeration. None marks a value without meaning."""
    hexadecimal: bool = False
    """How assembly prints it."""
    either_sign: bool = False
    """The value is signed if the tensor that it belongs to is."""

    @cached_property
    def values(self) -> range:
        return range(self.lowest, self.lowest + (len(self.choices) or 1 << self.bits))

    @cached_property
    def mask(self) -> int:
        return (1 << self.bits) - 1 << self.first_bit

    def pack(self, value: int) -> int:
        return (value - 1 if self.lowest == 1 else value) << self.first_bit & self.mask

    def unpack(self, packed: int) -> int:
        stored = (packed & self.mask) >> self.first_bit
        if self.lowest < 0:
            return stored if stored < -self.lowest else stored - (1 << self.bits)
        return stored + self.lowest

    def allows(self, value: int) -> bool:
        return value in self.values and not (self.choices and self.choices[value] is None)

    def holds(self) -> str:
        """The values that it allows, in words."""
        named = ", ".join(f"{number} ({name})" for number, name in enumerate(self.choices) if name)
        return named or f"{self.values[0]} to {self.values[-1]}"


@dataclass(frozen=True)
class Format:
    name: str
    code: int
    fields: tuple[Field, ...]

    @property
    def is_register(self) -> bool:
        return self.code >= _FIRST_REGISTER

    @property
    def words(self) -> int:
        return 2 if self.code & _WIDE else 1

    @cached_property
    def mask(self) -> int:
        return sum(field.mask for field in self.fields)

    def pack(self, *values: int) -> int:
        """The command's value, from one number for each field."""
        packed = 0
        for field, value in zip(self.fields, map(int, values), strict=True):
            if not field.allows(value):
                raise self._refusal(field, value)
            packed |= field.pack(value)
        return packed

    def unpack(self, packed: int) -> list[int]:
        if packed & ~self.mask:
            raise VerifyException(f"{self.name} has the reserved bits {packed & ~self.mask:#x} set")
        values = [field.unpack(packed) for field in self.fields]
        for field, value in zip(self.fields, values, strict=True):
            if not field.allows(value):
                raise self._refusal(field, value)
        return values

    def _refusal(self, field: Field, value: int) -> VerifyException:
        message = f"the {field.name} of {self.name} is {value}, but the field holds {field.holds()}"
        return VerifyException(message)


def _flag(name: str, bit: int) -> Field:
    return Field(name, bit, 1)


def _size(bits: int = 16) -> Field:
    return Field("size", 0, bits, lowest=1)


def _choice(name: str, first_bit: int, bits: int, *choices: str | None) -> Field:
    return Field(name, first_bit, bits, choices=choices)


_ADDRESS = Field("address", 0, 40, hexadecimal=True)
_STRIDE = Field("stride", 0, 40, lowest=-(1 << 39))
_REGION = Field("region", 0, 3)
_BANK = Field("bank", 0, 6)
_NUMBER = Field("number", 0, 16, either_sign=True)
_MASK = Field("mask", 0, 16, hexadecimal=True)
_SCALE = Field("multiplier", 0, 32), Field("shift", 32, 6)
_SIGNED = _flag("signed", 0)
_LAYOUT = _choice("layout", 6, 2, "nhwc", "nhcwb16")
_ROUNDING = _choice("rounding", 14, 2, "double", "truncate", "natural")
_IFM_TYPE = _SIGNED, _choice("width", 2, 2, "b8", "b16", "b32"), _LAYOUT
_DMA_REGION = _REGION, _flag("shram", 8), _choice("dimensions", 9, 2, "d1", "d2", "d3")
_ELEMENTWISE = "mul", "add", "sub", "min", "max", "lrelu", "abs", "clz", "shr", "shl"
_ACTIVATIONS = "clamp", None, None, "tanh", "sigmoid", *[None] * 11, *(f"table{slot}" for slot in range(8))

_Row = tuple[int, str, *tuple[Field, ...]]


def _feature_map(name: str, code: int) -> list[_Row]:
    """The three feature maps have the same registers, at codes that differ by `code`."""
    return [
        (0x10A + code, f"{name}_WIDTH0", _size()),
        (0x10B + code, f"{name}_HEIGHT0", _size()),
        (0x10C + code, f"{name}_HEIGHT1", _size()),
        (0x10F + code, f"{name}_REGION", _REGION),
        *((0x4000 + code + tile, f"{name}_BASE{tile}", _ADDRESS) for tile in range(4)),
        (0x4004 + code, f"{name}_STRIDE_X", _STRIDE),
        (0x4005 + code, f"{name}_STRIDE_Y", _STRIDE),
        (0x4006 + code, f"{name}_STRIDE_C", _STRIDE),
    ]


_TABLE: list[_Row] = [
    (0x000, "STOP", _MASK),
    (0x001, "IRQ", _MASK),
    (0x002, "CONV"),
    (0x003, "DEPTHWISE"),
    (0x005, "POOL", _choice("kind", 0, 3, "max_pool", "avg_pool", "sum")),
    (0x006, "ELEMENTWISE", _choice("kind", 0, 6, *_ELEMENTWISE)),
    (0x010, "DMA_START"),
    (0x011, "DMA_WAIT", Field("pending", 0, 1)),
    (0x012, "KERNEL_WAIT", Field("pending", 0, 2)),
    (0x013, "PMU_MASK", _flag("enable", 0)),
    *_feature_map("IFM", 0x00),
    (0x100, "IFM_PAD_TOP", Field("padding", 0, 7)),
    (0x101, "IFM_PAD_LEFT", Field("padding", 0, 7)),
    (0x102, "IFM_PAD_RIGHT", Field("padding", 0, 8)),
    (0x103, "IFM_PAD_BOTTOM", Field("padding", 0, 8)),
    (0x104, "IFM_DEPTH", _size()),
    (0x105, "IFM_PRECISION", *_IFM_TYPE, _choice("scaled_operand", 8, 2, "both", "a", "b"), _ROUNDING),
    (0x107, "IFM_UPSCALE", _choice("mode", 0, 2, "off", "nearest", "zeros")),
    (0x109, "IFM_ZERO_POINT", _NUMBER),
    (0x10D, "IFM_IB_END", _BANK),
    *_feature_map("OFM", 0x10),
    (0x111, "OFM_WIDTH", _size()),
    (0x112, "OFM_HEIGHT", _size()),
    (0x113, "OFM_DEPTH", _size()),
    (
        0x114,
        "OFM_PRECISION",
        _SIGNED,
        _choice("width", 1, 2, "b8", "b16", "b32"),
        _LAYOUT,
        _flag("global_scale", 8),
        _ROUNDING,
    ),
    (0x115, "OFM_BLK_WIDTH", _size(6)),
    (0x116, "OFM_BLK_HEIGHT", _size(5)),
    (0x117, "OFM_BLK_DEPTH", _size(7)),
    (0x118, "OFM_ZERO_POINT", _NUMBER),
    (0x120, "KERNEL_WIDTH", _size()),
    (0x121, "KERNEL_HEIGHT", _size()),
    (
        0x122,
        "KERNEL_STRIDE",
        _flag("stride_y_high", 9),
        _flag("stride_y_low", 1),
        _flag("stride_x_high", 6),
        _flag("stride_x_low", 0),
        Field("dilation_y", 4, 1, lowest=1),
        Field("dilation_x", 3, 1, lowest=1),
        _flag("part_kernel", 2),
        _choice("sub_kernel", 5, 1, "k8x8", "k4x4"),
    ),
    (0x123, "PARALLEL_MODE", Field("cores", 0, 1, lowest=1)),
    (0x124, "ACC_FORMAT", _choice("format", 0, 2, "i32", "i40", "f16")),
    (
        0x125,
        "ACTIVATION",
        _choice("function", 0, 5, *_ACTIVATIONS),
        _choice("range", 12, 3, "ofm", None, "uint8", "int8", None, "int16"),
    ),
    (0x126, "ACTIVATION_MIN", _NUMBER),
    (0x127, "ACTIVATION_MAX", _NUMBER),
    (0x128, "WEIGHT_REGION", _REGION),
    (0x129, "SCALE_REGION", _REGION),
    (0x12D, "AB_START", _BANK),
    (0x12F, "BLOCKDEP", Field("blocks", 0, 2)),
    (0x130, "DMA_SRC_REGION", *_DMA_REGION),
    (0x131, "DMA_DST_REGION", *_DMA_REGION),
    (0x132, "DMA_SIZE0", Field("rows", 0, 16)),
    (0x133, "DMA_SIZE1", Field("planes", 0, 16)),
    *_feature_map("IFM2", 0x80),
    (
        0x180,
        "IFM2_BROADCAST",
        _flag("height", 0),
        _flag("width", 1),
        _flag("depth", 2),
        _flag("swap", 6),
        _flag("scalar", 7),
    ),
    (0x181, "IFM2_SCALAR", _NUMBER),
    (0x185, "IFM2_PRECISION", *_IFM_TYPE),
    (0x189, "IFM2_ZERO_POINT", _NUMBER),
    (0x18D, "IFM2_IB_START", _BANK),
    (0x4020, "WEIGHT_BASE", _ADDRESS),
    (0x4021, "WEIGHT_LENGTH", Field("length", 0, 32)),
    (0x4022, "SCALE_BASE", _ADDRESS),
    (0x4023, "SCALE_LENGTH", Field("length", 0, 20)),
    (0x4024, "OFM_SCALE", *_SCALE),
    (0x4025, "OPA_SCALE", *_SCALE),
    (0x4026, "OPB_SCALE", Field("multiplier", 0, 16)),
    (0x4030, "DMA_SRC", _ADDRESS),
    (0x4031, "DMA_DST", _ADDRESS),
    (0x4032, "DMA_LEN", Field("length", 0, 40)),
    (0x4033, "DMA_SKIP0", Field("skip", 0, 40)),
    (0x4034, "DMA_SKIP1", Field("skip", 0, 40)),
    (0x4090, "WEIGHT1_BASE", _ADDRESS),
    (0x4091, "WEIGHT1_LENGTH", Field("length", 0, 32)),
    (0x4092, "SCALE1_BASE", _ADDRESS),
    (0x4093, "SCALE1_LENGTH", Field("length", 0, 20)),
]

FORMATS = {name: Format(name, code, tuple(fields)) for code, name, *fields in _TABLE}
_BY_CODE = {format.code: format for format in FORMATS.values()}

STOP = Command("STOP", 0xFFFF)


def to_words(commands: Iterable[tuple[str, int]]) -> list[int]:
    words: list[int] = []
    for name, value in commands:
        code = FORMATS[name].code
        if code & _WIDE:
            words += code | value >> 32 << 16, value & 0xFFFFFFFF
        else:
            words.append(code | value << 16)
    return words


def command_at(words: Sequence[int], index: int) -> Command:
    value, code = divmod(words[index], 1 << 16)
    if (format := _BY_CODE.get(code)) is None:
        raise VerifyException(f"no command has the code {code:#06x}")
    if index + format.words > len(words):
        raise VerifyException(f"the stream ends inside {format.name}")
    return Command(format.name, value << 32 | words[index + 1] if code & _WIDE else value)


def from_words(words: Sequence[int]) -> Iterator[tuple[int, Command]]:
    """Each command, after its offset in bytes."""
    index = 0
    while index < len(words):
        try:
            command = command_at(words, index)
        except VerifyException as error:
            raise VerifyException(f"command at {index * WORD_BYTES:#x}: {error}") from None
        yield index * WORD_BYTES, command
        index += FORMATS[command.name].words
