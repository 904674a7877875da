"""A new operator: what it means, what it reads, and how each kind of target computes it."""

import numpy as np
from xdsl.ir import SSAValue
from xdsl.irdl import irdl_op_definition

from rabbet.dialects.boxes import Reach, Shape
from rabbet.dialects.loop.expressions import apply
from rabbet.dialects.loop.ops import Family
from rabbet.dialects.npu.base import TYPES, require_rank
from rabbet.dialects.npu.elementwise import MaximumOp, MinimumOp
from rabbet.dialects.npu.movement import MoveOp
from rabbet.dialects.npu.types import Array, element_of, shape_of
from rabbet.lowering.mem_to_loops.nest import Nest, build
from rabbet.passes.npu.legalize_ethosu.decompose import Emitter, as_kernels

ROWS, TAPS = 1, 3


@irdl_op_definition
class MedianOp(MoveOp):
    """The median of each three successive rows. A `MoveOp` only picks elements, so it can be quantised."""

    name = "acme.median"
    assembly_format = "operands" + TYPES

    def __init__(self, input: SSAValue) -> None:
        require_rank(input, 4, "the input")
        super().__init__(input, _shortened(shape_of(input)))

    def verify_rules(self) -> None:
        require_rank(self.input, 4, "the input")

    def result_shape(self) -> Shape:
        return _shortened(shape_of(self.input))

    def reach(self, operand: int) -> tuple[Reach, ...]:
        return Reach(0), Reach(ROWS, window=TAPS), Reach(2), Reach(3)

    def evaluate(self, *operands: Array) -> Array:
        windows = np.lib.stride_tricks.sliding_window_view(operands[0], TAPS, ROWS)
        return np.sort(windows)[..., TAPS // 2]


def _shortened(shape: Shape) -> Shape:
    batch, rows, columns, channels = shape
    return batch, rows - TAPS + 1, columns, channels


@as_kernels.register
def _on_an_ethosu(op: MedianOp, emit: Emitter) -> SSAValue:
    rows, element = shape_of(op.result)[ROWS], element_of(op.result)
    a, b, c = (emit.take(op.input, ROWS, range(tap, tap + rows)) for tap in range(TAPS))
    low, high = emit(MinimumOp(a, b, element)), emit(MaximumOp(a, b, element))
    return emit(MaximumOp(low, emit(MinimumOp(high, c, element)), element))


@build.register
def _in_c(op: MedianOp, nest: Nest) -> Family:
    with nest.tile() as (batch, y, x, channel):
        a, b, c = (nest.read(0, [batch, y + tap, x, channel]) for tap in range(TAPS))
        nest.write(apply("max", apply("min", a, b), apply("min", apply("max", a, b), c)))
    return Family.MAP
