"""Whole operations as register values, and back.

`encode` gives every register that an operation depends on, since none has a known initial value.
Both directions raise VerifyException for what the fields cannot hold.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from xdsl.utils.exceptions import VerifyException

from rabbet.dialects.ethosu.isa import FORMATS, STOP, WORD_BYTES, Command, from_words, to_words
from rabbet.dialects.ethosu.operations import (
    ELEMENTWISE,
    POOLS,
    WEIGHTED,
    Banks,
    Curve,
    Element,
    FeatureMap,
    Function,
    Instruction,
    Kernel,
    Kind,
    Npu,
    Round,
    Scale,
    Span,
    Transfer,
    Triple,
    Unit,
    Upscale,
    Wait,
)

__all__ = [
    "STOP",
    "Command",
    "Located",
    "Registers",
    "decode",
    "decode_stream",
    "encode",
    "prologue",
    "to_words",
]

Registers = dict[str, int]

UNARY = frozenset({Kind.LRELU, Kind.ABS, Kind.CLZ})
_ALWAYS_SCALED = frozenset({Kind.MUL, Kind.ADD, Kind.SUB, Kind.LRELU, Kind.ABS})
_SCALING_OPERANDS = frozenset({Kind.ADD, Kind.SUB})

# Each of these lists is indexed by the value of a field.
_BITS = [8, 16, 32]
_ROUNDINGS = [Round.DOUBLE, Round.TRUNCATE, Round.NATURAL]
_UPSCALES = [None, Upscale.NEAREST, Upscale.ZEROS]
_ACTIVATIONS = FORMATS["ACTIVATION"].fields[0].choices
_FIRST_TABLE = _ACTIVATIONS.index("table0")
_RANGES = {0: None, 2: Element(8, signed=False), 3: Element(8), 5: Element(16)}

_LAUNCHES = {Kind.CONV: Command("CONV"), Kind.DEPTHWISE: Command("DEPTHWISE")} | {
    Kind(str(kind)): Command(name, number)
    for name in ("POOL", "ELEMENTWISE")
    for number, kind in enumerate(FORMATS[name].fields[0].choices)
}
_KINDS = {command: kind for kind, command in _LAUNCHES.items()}
_WAITS = {Unit.DMA: "DMA_WAIT", Unit.KERNEL: "KERNEL_WAIT"}

_SHAPE = "OFM_HEIGHT", "OFM_WIDTH", "OFM_DEPTH"
_BLOCK = "OFM_BLK_HEIGHT", "OFM_BLK_WIDTH", "OFM_BLK_DEPTH"
_PADS = "IFM_PAD_TOP", "IFM_PAD_LEFT", "IFM_PAD_BOTTOM", "IFM_PAD_RIGHT"
_MAP_PARTS = "REGION BASE0 BASE1 BASE2 BASE3 STRIDE_Y STRIDE_X STRIDE_C HEIGHT0 HEIGHT1 WIDTH0"
_MAPS = {name: [f"{name}_{part}" for part in _MAP_PARTS.split()] for name in ("IFM", "IFM2", "OFM")}
_CORES = "", "1"
"""What follows WEIGHT and SCALE in the names of each core's registers."""


def _require(condition: object, message: str) -> None:
    if not condition:
        raise VerifyException(message)


def reads_scale_records(function: Function, pad: Sequence[int]) -> bool:
    """Max pooling never rescales, and a padded average divides by itself."""
    rescales = function.kind in (*WEIGHTED, Kind.SUM) or (function.kind == Kind.AVG_POOL and not any(pad))
    return rescales and function.ofm_scale is None


def prologue(npu: Npu) -> Registers:
    """What a stream sets before its first operation."""
    return {"PARALLEL_MODE": _pack("PARALLEL_MODE", npu.cores)} if npu.product == 65 else {}


def encode(npu: Npu, instruction: Instruction) -> tuple[Registers, Command]:
    """The registers that an instruction needs, and the command that launches it."""
    match instruction:
        case Kernel():
            return _encode_kernel(npu, instruction), _LAUNCHES[instruction.function.kind]
        case Transfer():
            return _encode_transfer(npu, instruction), Command("DMA_START")
        case Wait():
            name = _WAITS[instruction.unit]
            return {}, Command(name, _pack(name, instruction.pending))


@lru_cache(maxsize=1 << 14)  # tiles repeat most of their values
def _pack(name: str, *values: int) -> int:
    return FORMATS[name].pack(*values)


def _pack_each(names: Sequence[str], values: Sequence[int]) -> Registers:
    return dict(zip(names, map(_pack, names, values), strict=True))


def _pack_number(name: str, value: int, signed: bool) -> Registers:
    lowest = -0x8000 * signed
    _require(
        0 <= value - lowest <= 0xFFFF, f"{name} is {value}, but the field holds {lowest} to {lowest + 0xFFFF}"
    )
    return {name: int(value) & 0xFFFF}


def _encode_kernel(npu: Npu, kernel: Kernel) -> Registers:
    function, banks = kernel.function, kernel.banks
    registers = {
        **_encode_function(
            function,
            (kernel.ifm.bricks, bool(kernel.ifm2 and kernel.ifm2.bricks), kernel.ofm.bricks),
            kernel.broadcast,
            kernel.part_kernel,
            kernel.table,
        ),
        **_encode_map("IFM", kernel.ifm),
        **_encode_map("OFM", kernel.ofm),
        **_pack_each(
            (*_SHAPE, *_BLOCK, "IFM_DEPTH", "IFM_IB_END", "AB_START", "BLOCKDEP"),
            (
                *kernel.shape,
                *kernel.block,
                kernel.ifm_depth,
                banks.input_end,
                banks.accumulator_start,
                kernel.blockdep,
            ),
        ),
    }
    if function.kind in ELEMENTWISE:
        _require(not any(kernel.pad), "an elementwise kernel has no padding")
    else:
        registers |= _pack_each(_PADS, kernel.pad)
    _require(
        (kernel.ifm2 is not None) == (function.ifm2 is not None and function.scalar is None),
        "a binary kernel needs either a second feature map or a scalar, and others take neither",
    )
    if kernel.ifm2 is not None:
        registers |= _encode_map("IFM2", kernel.ifm2)
        registers["IFM2_IB_START"] = _pack("IFM2_IB_START", banks.ifm2_start)
    _require(bool(kernel.weights) == (function.kind in WEIGHTED), "convolutions, and only they, have weights")
    _require(
        bool(kernel.scales) == reads_scale_records(function, kernel.pad),
        "convolutions, sums and unpadded averages need ofm_scale or scale records, and others take none",
    )
    for name, spans in ("WEIGHT", kernel.weights), ("SCALE", kernel.scales):
        if spans:
            registers |= _encode_spans(name, spans, npu.cores)
    return registers


@lru_cache(maxsize=256)
def _encode_function(
    f: Function,
    bricks: tuple[bool, bool, bool],
    broadcast: tuple[bool, bool, bool],
    part_kernel: bool,
    table: int | None,
) -> Registers:
    def element(value: Element, bricks: bool) -> Triple:
        _require(value.bits in _BITS, f"an element has 8, 16 or 32 bits, not {value.bits}")
        return value.signed, _BITS.index(value.bits), bricks

    global_scale = f.ofm_scale is not None or f.kind in _ALWAYS_SCALED
    operand_scaling = f.scaled_operand, _ROUNDINGS.index(f.operand_rounding)
    registers = {
        "IFM_PRECISION": _pack("IFM_PRECISION", *element(f.ifm, bricks[0]), *operand_scaling),
        "OFM_PRECISION": _pack(
            "OFM_PRECISION", *element(f.ofm, bricks[2]), global_scale, _ROUNDINGS.index(f.rounding)
        ),
        "IFM_UPSCALE": _UPSCALES.index(f.upscale),
        "ACC_FORMAT": int(f.wide_accumulator),
        **_pack_number("IFM_ZERO_POINT", f.ifm.zero_point, f.ifm.signed),
        **_pack_number("OFM_ZERO_POINT", f.ofm.zero_point, f.ofm.signed),
        **_encode_activation(f, table),
    }
    if global_scale or f.kind in ELEMENTWISE:
        scale = f.ofm_scale or Scale(1)
        registers["OFM_SCALE"] = _pack("OFM_SCALE", scale.multiplier, scale.shift)
    if f.kind in _SCALING_OPERANDS:
        a, b = f.opa_scale or Scale(1), f.opb_scale or Scale(int(f.scaled_operand == 0))
        _require(b.shift == 0, f"OPB_SCALE has no shift, but is given {b.shift}")
        registers["OPA_SCALE"] = _pack("OPA_SCALE", a.multiplier, a.shift)
        registers["OPB_SCALE"] = _pack("OPB_SCALE", b.multiplier)
    if f.kind not in ELEMENTWISE:
        _require(all(1 <= step <= 3 for step in f.stride), f"strides are 1 to 3, not {list(f.stride)}")
        steps = *divmod(f.stride[0] - 1, 2), *divmod(f.stride[1] - 1, 2)
        registers["KERNEL_STRIDE"] = _pack("KERNEL_STRIDE", *steps, *f.dilation, part_kernel, 0)
        registers |= _pack_each(("KERNEL_HEIGHT", "KERNEL_WIDTH"), (f.span(0), f.span(1)))
    binary = f.kind in ELEMENTWISE - UNARY
    _require((f.ifm2 is not None) == binary, f"{f.kind} takes {'two inputs' if binary else 'one input'}")
    if f.ifm2 is not None:
        registers["IFM2_PRECISION"] = _pack("IFM2_PRECISION", *element(f.ifm2, bricks[1]))
        registers["IFM2_BROADCAST"] = _pack("IFM2_BROADCAST", *broadcast, f.swap, f.scalar is not None)
        registers |= _pack_number("IFM2_ZERO_POINT", f.ifm2.zero_point, f.ifm2.signed)
        if f.scalar is not None:
            registers |= _pack_number("IFM2_SCALAR", f.scalar, f.ifm2.signed)
    return registers


def _encode_activation(function: Function, table: int | None) -> Registers:
    _require(table is None or 0 <= table < 8, f"the table slots are 0 to 7, not {table}")
    _require(table is None or function.curve is None, "a kernel cannot apply both a table and a curve")
    ranges = [number for number, element in _RANGES.items() if element == function.forced_range]
    _require(ranges, "the range can be forced only to uint8, int8 or int16, without a zero point")
    choice = _ACTIVATIONS.index(function.curve or "clamp") if table is None else _FIRST_TABLE + table
    signed = (function.forced_range or function.ofm).signed
    return {
        "ACTIVATION": _pack("ACTIVATION", choice, ranges[0]),
        **_pack_number("ACTIVATION_MIN", function.clamp[0], signed),
        **_pack_number("ACTIVATION_MAX", function.clamp[1], signed),
    }


@lru_cache(maxsize=1024)
def _encode_map(name: str, fm: FeatureMap) -> Registers:
    return _pack_each(_MAPS[name], (fm.region, *fm.bases, *fm.strides, *fm.heights, fm.width))


@lru_cache(maxsize=256)
def _encode_spans(name: str, spans: tuple[Span, ...], cores: int) -> Registers:
    first = spans[0]
    _require(len(spans) <= cores, f"{len(spans)} {name.lower()} streams are given for {cores} core(s)")
    _require(first.region == spans[-1].region, f"both cores' {name.lower()} streams must lie in one region")
    registers = _pack_each([f"{name}_REGION"], [first.region])
    idle = Span(first.region, first.offset, 0)
    for core, span in zip(_CORES[:cores], (*spans, idle), strict=False):
        registers |= _pack_each((f"{name}{core}_BASE", f"{name}{core}_LENGTH"), (span.offset, span.length))
    return registers


def _encode_transfer(npu: Npu, transfer: Transfer) -> Registers:
    source, skips = transfer.source, transfer.skips
    registers = _pack_each(("DMA_SRC", "DMA_DST", "DMA_LEN"), (source.offset, transfer.offset, source.length))
    strided = False, False
    if transfer.rows != 1:
        _require(npu.product == 65, "only the Ethos-U65 copies several rows in one transfer")
        _require(min(skips) in (0, max(skips)), f"both sides share one skip, but are given {list(skips)}")
        registers |= _pack_each(("DMA_SIZE0", "DMA_SKIP0"), (transfer.rows, max(skips)))
        strided = skips[0] != 0, skips[1] != 0 or skips[0] == 0
    for name, region, rows in zip(
        ("DMA_SRC_REGION", "DMA_DST_REGION"), (source.region, transfer.region), strided, strict=True
    ):
        registers[name] = _pack(name, region & 0xFF, region >> 8, rows)
    return registers


class Located(NamedTuple):
    instruction: Instruction
    offset: int
    """Of the command that launches it, in bytes from the start of the stream."""
    fetched: int
    """The bytes of that command and of the register writes before it."""


def decode_stream(npu: Npu, words: Sequence[int]) -> list[Located]:
    """The instructions of a stream, which must end with its only STOP."""
    registers: Registers = {}
    instructions: list[Located] = []
    start = 0
    for offset, command in from_words(words):
        try:
            if FORMATS[command.name].is_register:
                _unpack(*command)
                registers[command.name] = command.value
            elif command.name == "STOP":
                _require(offset == (len(words) - 1) * WORD_BYTES, "STOP comes before the end of the stream")
                return instructions
            elif command.name not in ("IRQ", "PMU_MASK"):
                end = offset + WORD_BYTES
                instructions.append(Located(decode(npu, registers, command), offset, end - start))
                start = end
        except VerifyException as error:
            raise VerifyException(f"command at {offset:#x}: {error}") from None
    raise VerifyException(f"command at {len(words) * WORD_BYTES:#x}: the stream ends without STOP")


def decode(npu: Npu, registers: Mapping[str, int], command: Command) -> Instruction:
    """The instruction that `command` launches, given the registers set so far."""
    fields = _unpack(*command)
    for unit, name in _WAITS.items():
        if command.name == name:
            return Wait(unit, *fields)
    reader = _Reader(npu, registers, command.name)
    if command.name == "DMA_START":
        return reader.transfer()
    _require(command in _KINDS, f"{command.name} launches no operation")
    return reader.kernel(_KINDS[command])


@lru_cache(maxsize=1 << 14)
def _unpack(name: str, value: int) -> tuple[int, ...]:
    return tuple(FORMATS[name].unpack(value))


class _Reader:
    """Reads only the registers that one operation depends on, so that an unset one is an error."""

    def __init__(self, npu: Npu, registers: Mapping[str, int], launch: str) -> None:
        self.npu, self.registers, self.launch = npu, registers, launch

    def fields(self, name: str) -> tuple[int, ...]:
        if name not in self.registers:
            raise VerifyException(f"{self.launch} needs the register {name}, which has not been set")
        return _unpack(name, self.registers[name])

    def __getitem__(self, name: str) -> int:
        return self.fields(name)[0]

    def number(self, name: str, signed: bool) -> int:
        value = self[name]
        return value - 0x10000 if signed and value >= 0x8000 else value

    def element(self, name: str) -> Element:
        signed, width, *_ = self.fields(f"{name}_PRECISION")
        return Element(_BITS[width], bool(signed), self.number(f"{name}_ZERO_POINT", bool(signed)))

    def feature_map(self, name: str) -> FeatureMap:
        region, b0, b1, b2, b3, y, x, c, left, right, width = map(self.__getitem__, _MAPS[name])
        bricks = bool(self.fields(f"{name}_PRECISION")[2])
        return FeatureMap(region, (b0, b1, b2, b3), (y, x, c), (left, right), width, bricks)

    def spans(self, name: str) -> tuple[Span, ...]:
        return tuple(
            Span(self[f"{name}_REGION"], self[f"{name}{core}_BASE"], length)
            for core in _CORES[: self.npu.cores]
            if (length := self[f"{name}{core}_LENGTH"]) or not core
        )

    def window(self) -> dict[str, tuple[int, int]]:
        y_high, y_low, x_high, x_low, dy, dx, _, small_sub_kernels = self.fields("KERNEL_STRIDE")
        _require(not small_sub_kernels, "4x4 sub-kernels are not supported")
        stride = 2 * y_high + y_low + 1, 2 * x_high + x_low + 1
        _require(max(stride) <= 3, f"strides are 1 to 3, not {list(stride)}")
        height, width = self["KERNEL_HEIGHT"] - 1, self["KERNEL_WIDTH"] - 1
        _require(
            height % dy == width % dx == 0, "a dilated kernel must span an odd number of rows and columns"
        )
        return {"taps": (height // dy + 1, width // dx + 1), "stride": stride, "dilation": (dy, dx)}

    def function(self, kind: Kind) -> Function:
        *_, scaled_operand, operand_rounding = self.fields("IFM_PRECISION")
        *_, global_scale, rounding = self.fields("OFM_PRECISION")
        activation, forced = self.fields("ACTIVATION")
        _require(self["ACC_FORMAT"] < 2, "floating-point accumulators are not supported")
        _require(
            global_scale or kind not in _ALWAYS_SCALED, f"{kind} needs the global scale bit of OFM_PRECISION"
        )
        ofm = self.element("OFM")
        signed = (_RANGES[forced] or ofm).signed
        ifm2 = self.element("IFM2") if kind in ELEMENTWISE - UNARY else None
        *_, swap, scalar = self.fields("IFM2_BROADCAST") if ifm2 else (0, 0)
        window = {} if kind in ELEMENTWISE else self.window()
        scales_operands = kind in _SCALING_OPERANDS
        return Function(
            kind,
            self.element("IFM"),
            ofm,
            (self.number("ACTIVATION_MIN", signed), self.number("ACTIVATION_MAX", signed)),
            ifm2=ifm2,
            scalar=self.number("IFM2_SCALAR", ifm2.signed) if ifm2 and scalar else None,
            swap=bool(swap),
            taps=window.get("taps", (1, 1)),
            stride=window.get("stride", (1, 1)),
            dilation=window.get("dilation", (1, 1)),
            upscale=_UPSCALES[self["IFM_UPSCALE"]],
            wide_accumulator=bool(self["ACC_FORMAT"]),
            rounding=_ROUNDINGS[rounding],
            ofm_scale=Scale(*self.fields("OFM_SCALE")) if global_scale else None,
            opa_scale=Scale(*self.fields("OPA_SCALE")) if scales_operands else None,
            opb_scale=Scale(self["OPB_SCALE"]) if scales_operands and not scaled_operand else None,
            scaled_operand=scaled_operand,
            operand_rounding=_ROUNDINGS[operand_rounding],
            forced_range=_RANGES[forced],
            curve=Curve(str(_ACTIVATIONS[activation])) if 0 < activation < _FIRST_TABLE else None,
        )

    def kernel(self, kind: Kind) -> Kernel:
        if self.npu.product == 65 and (cores := self["PARALLEL_MODE"]) != self.npu.cores:
            raise VerifyException(f"PARALLEL_MODE asks for {cores} core(s), but the NPU has {self.npu.cores}")
        function = self.function(kind)
        windowed = kind in WEIGHTED | POOLS
        top, left, bottom, right = pad = [self[name] if windowed else 0 for name in _PADS]
        height, width, depth, block_height, block_width, block_depth = map(self.__getitem__, _SHAPE + _BLOCK)
        second = function.ifm2 is not None and function.scalar is None
        along_y, along_x, along_c, *_ = map(bool, self.fields("IFM2_BROADCAST") if second else (0, 0, 0))
        activation = self["ACTIVATION"]
        return Kernel(
            function,
            (height, width, depth),
            self["IFM_DEPTH"],
            self.feature_map("IFM"),
            self.feature_map("OFM"),
            (block_height, block_width, block_depth),
            Banks(self["IFM_IB_END"], self["AB_START"], self["IFM2_IB_START"] if second else 0),
            ifm2=self.feature_map("IFM2") if second else None,
            broadcast=(along_y, along_x, along_c),
            pad=(top, left, bottom, right),
            part_kernel=windowed and bool(self.fields("KERNEL_STRIDE")[6]),
            weights=self.spans("WEIGHT") if kind in WEIGHTED else (),
            scales=self.spans("SCALE") if reads_scale_records(function, pad) else (),
            table=activation - _FIRST_TABLE if activation >= _FIRST_TABLE else None,
            blockdep=self["BLOCKDEP"],
        )

    def transfer(self) -> Transfer:
        sides = self.fields("DMA_SRC_REGION"), self.fields("DMA_DST_REGION")
        source, destination = (region | shram << 8 for region, shram, _ in sides)
        from_rows, to_rows = (dimensions for *_, dimensions in sides)
        span = Span(source, self["DMA_SRC"], self["DMA_LEN"])
        if not (from_rows or to_rows):
            return Transfer(span, destination, self["DMA_DST"])
        _require(self.npu.product == 65, "only the Ethos-U65 copies several rows in one transfer")
        _require(max(from_rows, to_rows) == 1, "three-dimensional transfers are not supported")
        skip = self["DMA_SKIP0"]
        return Transfer(
            span, destination, self["DMA_DST"], self["DMA_SIZE0"], (skip * from_rows, skip * to_rows)
        )
