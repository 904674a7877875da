"""What an Ethos-U can be told to do, as plain records.

The compiler builds these and the simulator decodes them from register commands. Triples are
height, width, depth, and pairs are height, width.
"""

from __future__ import annotations

from enum import StrEnum

from rabbet.dialects.boxes import ceil_div
from rabbet.dialects.record import Positive, Record

Triple = tuple[int, int, int]
Pair = tuple[int, int]

CONSTANTS, SCRATCH, FAST_SCRATCH = 0, 1, 2
"""The regions that the driver sets up."""
SHRAM = 0x103
"""What a transfer names as its region to reach the NPU's own memory."""


class Npu(Record, frozen=True):
    """One configuration of the hardware."""

    product: int
    """55 or 65."""
    macs: Positive
    banks: Positive
    """Of 1 KiB, in the SHRAM of each core."""
    micro_block: tuple[Positive, Positive, Positive]
    input_granule: Positive
    accumulator_granules: tuple[Positive, Positive]
    """For 32-bit and for 40-bit accumulators."""
    cores: Positive = 1
    transfers_in_flight: Positive = 1


class Kind(StrEnum):
    CONV = "conv"
    DEPTHWISE = "depthwise"
    MAX_POOL = "max_pool"
    AVG_POOL = "avg_pool"
    SUM = "sum"
    MUL = "mul"
    ADD = "add"
    SUB = "sub"
    MIN = "min"
    MAX = "max"
    LRELU = "lrelu"
    ABS = "abs"
    CLZ = "clz"
    SHR = "shr"
    SHL = "shl"


WEIGHTED = frozenset({Kind.CONV, Kind.DEPTHWISE})
POOLS = frozenset({Kind.MAX_POOL, Kind.AVG_POOL, Kind.SUM})
ELEMENTWISE = frozenset(Kind) - WEIGHTED - POOLS
DEPTH_MIXING = frozenset({Kind.CONV, Kind.SUM})
"""Each output channel of these reads every input channel."""


class Round(StrEnum):
    DOUBLE = "double"
    TRUNCATE = "truncate"
    NATURAL = "natural"


class Upscale(StrEnum):
    NEAREST = "nearest"
    ZEROS = "zeros"


class Curve(StrEnum):
    TANH = "tanh"
    SIGMOID = "sigmoid"


class Element(Record, frozen=True):
    bits: int = 8
    signed: bool = True
    zero_point: int = 0


class Scale(Record, frozen=True):
    """The factor `multiplier / 2**shift`."""

    multiplier: int
    shift: int = 0


class Function(Record, frozen=True):
    """What a kernel computes. Every tile of a layer has the same."""

    kind: Kind
    ifm: Element
    ofm: Element
    clamp: Pair
    ifm2: Element | None = None
    """Present for binary operations, whether the operand is a feature map or `scalar`."""
    scalar: int | None = None
    swap: bool = False
    taps: Pair = (1, 1)
    """Before dilation."""
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    upscale: Upscale | None = None
    wide_accumulator: bool = False
    rounding: Round = Round.DOUBLE
    ofm_scale: Scale | None = None
    """Present when OFM_SCALE applies instead of scale records."""
    opa_scale: Scale | None = None
    opb_scale: Scale | None = None
    scaled_operand: int = 0
    """The operand scaling mode: 0 for both by 16-bit integers, 1 for a, 2 for b."""
    operand_rounding: Round = Round.DOUBLE
    forced_range: Element | None = None
    """The type whose range the clamp and the table use, if that is not the OFM's."""
    curve: Curve | None = None
    """A built-in activation. Its arithmetic is not public, so only other compilers' streams have one."""

    def span(self, axis: int) -> int:
        """The size of the window after dilation."""
        return (self.taps[axis] - 1) * self.dilation[axis] + 1


class FeatureMap(Record, frozen=True):
    """Up to four rectangles of memory: top left, top right, bottom left, bottom right."""

    region: int
    bases: tuple[int, int, int, int]
    strides: Triple
    heights: Pair
    """Of the top left and the top right rectangle."""
    width: int
    """Of the left rectangles."""
    bricks: bool = False
    """NHCWB16 rather than NHWC."""


class Span(Record, frozen=True):
    region: int
    offset: int
    length: int


class Banks(Record, frozen=True):
    """How a kernel divides the SHRAM."""

    input_end: int
    accumulator_start: int
    ifm2_start: int = 0


class Kernel(Record, frozen=True):
    """One convolution, pooling or elementwise operation."""

    function: Function
    shape: Triple
    """Of the OFM."""
    ifm_depth: int
    ifm: FeatureMap
    ofm: FeatureMap
    block: Triple
    banks: Banks
    ifm2: FeatureMap | None = None
    broadcast: tuple[bool, bool, bool] = (False, False, False)
    pad: tuple[int, int, int, int] = (0, 0, 0, 0)
    """Top, left, bottom, right."""
    part_kernel: bool = False
    weights: tuple[Span, ...] = ()
    """One stream for each core that has channels to compute; likewise `scales`."""
    scales: tuple[Span, ...] = ()
    table: int | None = None
    """The first 256-byte slot of the lookup table."""
    blockdep: int = 0

    def ifm_shape(self) -> Triple:
        """What the kernel reads. No register holds this: it follows from the OFM and the padding."""
        f = self.function
        height, width = (
            (self.shape[axis] - 1) * f.stride[axis] + f.span(axis) - self.pad[axis] - self.pad[2 + axis]
            for axis in range(2)
        )
        if f.upscale:
            return ceil_div(height, 2), ceil_div(width, 2), self.ifm_depth
        return height, width, self.ifm_depth


class Transfer(Record, frozen=True):
    """A DMA copy of `rows` rows. After each, either side skips that side's `skips` bytes."""

    source: Span
    region: int
    offset: int
    rows: int = 1
    skips: Pair = (0, 0)


class Unit(StrEnum):
    DMA = "dma"
    KERNEL = "kernel"


class Wait(Record, frozen=True):
    """Stalls command issue until at most `pending` of a unit's operations are unfinished."""

    unit: Unit
    pending: int = 0


Instruction = Kernel | Transfer | Wait
