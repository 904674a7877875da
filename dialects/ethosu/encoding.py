"""From a whole operation to every register that it depends on, since none has a known initial value.

Raises VerifyException for what the fields cannot hold.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

from rabbet.dialects.ethosu.isa import FORMATS, Command
from rabbet.dialects.ethosu.operations import (
    ELEMENTWISE,
    WEIGHTED,
    Element,
    FeatureMap,
    Function,
    Instruction,
    Kernel,
    Npu,
    Scale,
    Span,
    Transfer,
    Triple,
    Wait,
)
from rabbet.dialects.ethosu.registers import (
    ACTIVATIONS,
    ALWAYS_SCALED,
    BITS,
    BLOCK,
    CORES,
    FIRST_TABLE,
    LAUNCHES,
    MAPS,
    PADS,
    RANGES,
    ROUNDINGS,
    SCALING_OPERANDS,
    SHAPE,
    UNARY,
    UPSCALES,
    WAITS,
    Registers,
    reads_scale_records,
)
from rabbet.dialects.verifying import require


def prologue(npu: Npu) -> Registers:
    """What a stream sets before its first operation."""
    return {"PARALLEL_MODE": _pack("PARALLEL_MODE", npu.cores)} if npu.product == 65 else {}


def encode(npu: Npu, instruction: Instruction) -> tuple[Registers, Command]:
    """The registers that an instruction needs, and the command that launches it."""
    match instruction:
        case Kernel():
            return _encode_kernel(npu, instruction), LAUNCHES[instruction.function.kind]
        case Transfer():
            return _encode_transfer(npu, instruction), Command("DMA_START")
        case Wait():
            name = WAITS[instruction.unit]
            return {}, Command(name, _pack(name, instruction.pending))


@lru_cache(maxsize=1 << 14)  # tiles repeat most of their values
def _pack(name: str, *values: int) -> int:
    return FORMATS[name].pack(*values)


def _pack_each(names: Sequence[str], values: Sequence[int]) -> Registers:
    return dict(zip(names, map(_pack, names, values), strict=True))


def _pack_number(name: str, value: int, signed: bool) -> Registers:
    lowest = -0x8000 * signed
    require(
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
            (*SHAPE, *BLOCK, "IFM_DEPTH", "IFM_IB_END", "AB_START", "BLOCKDEP"),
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
        require(not any(kernel.pad), "an elementwise kernel has no padding")
    else:
        registers |= _pack_each(PADS, kernel.pad)
    require(
        (kernel.ifm2 is not None) == (function.ifm2 is not None and function.scalar is None),
        "a binary kernel needs either a second feature map or a scalar, and others take neither",
    )
    if kernel.ifm2 is not None:
        registers |= _encode_map("IFM2", kernel.ifm2)
        registers["IFM2_IB_START"] = _pack("IFM2_IB_START", banks.ifm2_start)
    require(bool(kernel.weights) == (function.kind in WEIGHTED), "convolutions, and only they, have weights")
    require(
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
        require(value.bits in BITS, f"an element has 8, 16 or 32 bits, not {value.bits}")
        return value.signed, BITS.index(value.bits), bricks

    global_scale = f.ofm_scale is not None or f.kind in ALWAYS_SCALED
    operand_scaling = f.scaled_operand, ROUNDINGS.index(f.operand_rounding)
    registers = {
        "IFM_PRECISION": _pack("IFM_PRECISION", *element(f.ifm, bricks[0]), *operand_scaling),
        "OFM_PRECISION": _pack(
            "OFM_PRECISION", *element(f.ofm, bricks[2]), global_scale, ROUNDINGS.index(f.rounding)
        ),
        "IFM_UPSCALE": UPSCALES.index(f.upscale),
        "ACC_FORMAT": int(f.wide_accumulator),
        **_pack_number("IFM_ZERO_POINT", f.ifm.zero_point, f.ifm.signed),
        **_pack_number("OFM_ZERO_POINT", f.ofm.zero_point, f.ofm.signed),
        **_encode_activation(f, table),
    }
    if global_scale or f.kind in ELEMENTWISE:
        scale = f.ofm_scale or Scale(1)
        registers["OFM_SCALE"] = _pack("OFM_SCALE", scale.multiplier, scale.shift)
    if f.kind in SCALING_OPERANDS:
        a, b = f.opa_scale or Scale(1), f.opb_scale or Scale(int(f.scaled_operand == 0))
        require(b.shift == 0, f"OPB_SCALE has no shift, but is given {b.shift}")
        registers["OPA_SCALE"] = _pack("OPA_SCALE", a.multiplier, a.shift)
        registers["OPB_SCALE"] = _pack("OPB_SCALE", b.multiplier)
    if f.kind not in ELEMENTWISE:
        require(all(1 <= step <= 3 for step in f.stride), f"strides are 1 to 3, not {list(f.stride)}")
        steps = *divmod(f.stride[0] - 1, 2), *divmod(f.stride[1] - 1, 2)
        registers["KERNEL_STRIDE"] = _pack("KERNEL_STRIDE", *steps, *f.dilation, part_kernel, 0)
        registers |= _pack_each(("KERNEL_HEIGHT", "KERNEL_WIDTH"), (f.span(0), f.span(1)))
    binary = f.kind in ELEMENTWISE - UNARY
    require((f.ifm2 is not None) == binary, f"{f.kind} takes {'two inputs' if binary else 'one input'}")
    if f.ifm2 is not None:
        registers["IFM2_PRECISION"] = _pack("IFM2_PRECISION", *element(f.ifm2, bricks[1]))
        registers["IFM2_BROADCAST"] = _pack("IFM2_BROADCAST", *broadcast, f.swap, f.scalar is not None)
        registers |= _pack_number("IFM2_ZERO_POINT", f.ifm2.zero_point, f.ifm2.signed)
        if f.scalar is not None:
            registers |= _pack_number("IFM2_SCALAR", f.scalar, f.ifm2.signed)
    return registers


def _encode_activation(function: Function, table: int | None) -> Registers:
    require(table is None or 0 <= table < 8, f"the table slots are 0 to 7, not {table}")
    require(table is None or function.curve is None, "a kernel cannot apply both a table and a curve")
    ranges = [number for number, element in RANGES.items() if element == function.forced_range]
    require(ranges, "the range can be forced only to uint8, int8 or int16, without a zero point")
    choice = ACTIVATIONS.index(function.curve or "clamp") if table is None else FIRST_TABLE + table
    signed = (function.forced_range or function.ofm).signed
    return {
        "ACTIVATION": _pack("ACTIVATION", choice, ranges[0]),
        **_pack_number("ACTIVATION_MIN", function.clamp[0], signed),
        **_pack_number("ACTIVATION_MAX", function.clamp[1], signed),
    }


@lru_cache(maxsize=1024)
def _encode_map(name: str, fm: FeatureMap) -> Registers:
    return _pack_each(MAPS[name], (fm.region, *fm.bases, *fm.strides, *fm.heights, fm.width))


@lru_cache(maxsize=256)
def _encode_spans(name: str, spans: tuple[Span, ...], cores: int) -> Registers:
    first = spans[0]
    require(len(spans) <= cores, f"{len(spans)} {name.lower()} streams are given for {cores} core(s)")
    require(first.region == spans[-1].region, f"both cores' {name.lower()} streams must lie in one region")
    registers = _pack_each([f"{name}_REGION"], [first.region])
    idle = Span(first.region, first.offset, 0)
    for core, span in zip(CORES[:cores], (*spans, idle), strict=False):
        registers |= _pack_each((f"{name}{core}_BASE", f"{name}{core}_LENGTH"), (span.offset, span.length))
    return registers


def _encode_transfer(npu: Npu, transfer: Transfer) -> Registers:
    source, skips = transfer.source, transfer.skips
    registers = _pack_each(("DMA_SRC", "DMA_DST", "DMA_LEN"), (source.offset, transfer.offset, source.length))
    strided = False, False
    if transfer.rows != 1:
        require(npu.product == 65, "only the Ethos-U65 copies several rows in one transfer")
        require(min(skips) in (0, max(skips)), f"both sides share one skip, but are given {list(skips)}")
        registers |= _pack_each(("DMA_SIZE0", "DMA_SKIP0"), (transfer.rows, max(skips)))
        strided = skips[0] != 0, skips[1] != 0 or skips[0] == 0
    for name, region, rows in zip(
        ("DMA_SRC_REGION", "DMA_DST_REGION"), (source.region, transfer.region), strided, strict=True
    ):
        registers[name] = _pack(name, region & 0xFF, region >> 8, rows)
    return registers
