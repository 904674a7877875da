"""The registers that make up an operation, as `encoding` writes them and `decoding` reads them."""

from __future__ import annotations

from collections.abc import Sequence

from rabbet.dialects.ethosu.isa import FORMATS, Command
from rabbet.dialects.ethosu.operations import WEIGHTED, Element, Function, Kind, Round, Unit, Upscale

Registers = dict[str, int]

UNARY = frozenset({Kind.LRELU, Kind.ABS, Kind.CLZ})
ALWAYS_SCALED = frozenset({Kind.MUL, Kind.ADD, Kind.SUB, Kind.LRELU, Kind.ABS})
SCALING_OPERANDS = frozenset({Kind.ADD, Kind.SUB})

# Each of these lists is indexed by the value of a field.
BITS = [8, 16, 32]
ROUNDINGS = [Round.DOUBLE, Round.TRUNCATE, Round.NATURAL]
UPSCALES = [None, Upscale.NEAREST, Upscale.ZEROS]
ACTIVATIONS = FORMATS["ACTIVATION"].fields[0].choices
FIRST_TABLE = ACTIVATIONS.index("table0")
RANGES = {0: None, 2: Element(8, signed=False), 3: Element(8), 5: Element(16)}

LAUNCHES = {Kind.CONV: Command("CONV"), Kind.DEPTHWISE: Command("DEPTHWISE")} | {
    Kind(str(kind)): Command(name, number)
    for name in ("POOL", "ELEMENTWISE")
    for number, kind in enumerate(FORMATS[name].fields[0].choices)
}
WAITS = {Unit.DMA: "DMA_WAIT", Unit.KERNEL: "KERNEL_WAIT"}

SHAPE = "OFM_HEIGHT", "OFM_WIDTH", "OFM_DEPTH"
BLOCK = "OFM_BLK_HEIGHT", "OFM_BLK_WIDTH", "OFM_BLK_DEPTH"
PADS = "IFM_PAD_TOP", "IFM_PAD_LEFT", "IFM_PAD_BOTTOM", "IFM_PAD_RIGHT"
_MAP_PARTS = "REGION BASE0 BASE1 BASE2 BASE3 STRIDE_Y STRIDE_X STRIDE_C HEIGHT0 HEIGHT1 WIDTH0"
MAPS = {name: [f"{name}_{part}" for part in _MAP_PARTS.split()] for name in ("IFM", "IFM2", "OFM")}
CORES = "", "1"
"""What follows WEIGHT and SCALE in the names of each core's registers."""


def reads_scale_records(function: Function, pad: Sequence[int]) -> bool:
    """Max pooling never rescales, and a padded average divides by itself."""
    rescales = function.kind in (*WEIGHTED, Kind.SUM) or (function.kind == Kind.AVG_POOL and not any(pad))
    return rescales and function.ofm_scale is None
