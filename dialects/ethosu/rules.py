"""What the verifier proves of a stream's instructions."""

from __future__ import annotations

from collections.abc import Sequence

from xdsl.utils.exceptions import VerifyException

from rabbet.dialects.boxes import ceil_div
from rabbet.dialects.ethosu import footprints, shram
from rabbet.dialects.ethosu.encoding import encode
from rabbet.dialects.ethosu.hazards import Accesses, Pipeline
from rabbet.dialects.ethosu.operations import SHRAM, Instruction, Kernel, Npu, Transfer, Wait
from rabbet.dialects.ethosu.partition import partition_of
from rabbet.dialects.mem.buffers import ALIGNMENT
from rabbet.dialects.verifying import require


def verify_stream(npu: Npu, instructions: Sequence[Instruction], synchronized: bool) -> None:
    """Fields fit, blocks fit the SHRAM, tables survive and, if `synchronized`, hazards are covered."""
    checker = _Checker(npu)
    for number, instruction in enumerate(instructions):
        try:
            checker.verify_alone(instruction)
            checker.verify_table(instruction)
            if synchronized:
                checker.verify_hazards(instruction)
        except VerifyException as error:
            raise VerifyException(f"instruction {number}: {error}") from None


class _Checker:
    def __init__(self, npu: Npu) -> None:
        self.npu, self.pipeline = npu, Pipeline(npu)
        self.fitting: set[object] = set()
        """The blocks that are known to fit. Tiles of a layer share theirs."""
        self.destroyed: set[int] = set()
        """Table slots that a kernel has used as working memory since they were loaded."""

    def verify_alone(self, instruction: Instruction) -> None:
        encode(self.npu, instruction)
        if isinstance(instruction, Transfer):
            _verify_transfer(self.npu, instruction)
        elif isinstance(kernel := instruction, Kernel):
            _verify_addresses(kernel)
            key = kernel.function, kernel.block, kernel.banks, kernel.table
            if (sized := (*key, kernel.ifm_depth, kernel.part_kernel, kernel.shape[0])) not in self.fitting:
                _verify_block(self.npu, kernel)
                self.fitting.add(sized)

    def verify_table(self, instruction: Instruction) -> None:
        if not shram.shares_table_banks(self.npu) or isinstance(instruction, Wait):
            return
        if isinstance(instruction, Transfer):
            self.destroyed -= _slots(footprints.of_transfer(instruction)[1])
        elif instruction.table is None:
            self.destroyed = _slots(footprints.working_banks(self.npu, instruction))
        elif self.destroyed & _slots(footprints.table(self.npu, instruction)):
            raise VerifyException("a kernel without a table has overwritten this one's table; load it again")

    def verify_hazards(self, instruction: Instruction) -> None:
        if isinstance(instruction, Wait):
            self.pipeline.wait(instruction)
            return
        accesses = Accesses(self.npu, instruction)
        for wait in self.pipeline.waits_before(accesses):
            raise VerifyException(f"it needs a {wait.unit} wait that leaves at most {wait.pending} pending")
        if isinstance(instruction, Kernel) and instruction.blockdep:
            largest = self.pipeline.largest_blockdep(accesses)
            require(
                instruction.blockdep <= largest,
                f"blockdep is {instruction.blockdep}, but at most {largest} is safe",
            )
        self.pipeline.issue(accesses)


def _slots(footprint: footprints.Footprint) -> set[int]:
    size = shram.TABLE_SLOT_BYTES
    inside = (patch for patch in footprint if patch.region == SHRAM)
    return {slot for patch in inside for slot in range(patch.start // size, ceil_div(patch.stop, size))}


def _require_multiples(what: str, step: int, *numbers: int) -> None:
    for number in numbers:
        if number % step:
            raise VerifyException(f"{what} must be multiples of {step}, but one is {number}")


def _verify_transfer(npu: Npu, transfer: Transfer) -> None:
    source = transfer.source
    require(source.length > 0 and transfer.rows > 0, "a transfer copies at least one byte")
    if npu.product == 55 or SHRAM in (source.region, transfer.region):
        _require_multiples(
            "a transfer's addresses and length", ALIGNMENT, source.offset, transfer.offset, source.length
        )
    for side in footprints.of_transfer(transfer):
        _verify_inside_shram(npu, side, "the transfer")


def _verify_inside_shram(npu: Npu, footprint: footprints.Footprint, what: str) -> None:
    size = npu.banks * shram.BANK_BYTES
    for patch in footprint:
        require(
            patch.region != SHRAM or patch.stop <= size, f"{what} ends at {patch.stop} in a SHRAM of {size}"
        )


def _verify_addresses(kernel: Kernel) -> None:
    function = kernel.function
    for fm, element in (kernel.ifm, function.ifm), (kernel.ifm2, function.ifm2), (kernel.ofm, function.ofm):
        if fm and fm.bricks:
            _require_multiples("the bases and strides of bricks", ALIGNMENT, *fm.bases, *fm.strides[::2])
        elif fm and element:
            _require_multiples(
                "a feature map's bases and strides", element.bits // 8, *fm.bases, *fm.strides[:2]
            )
    for span in kernel.weights + kernel.scales:
        _require_multiples(
            "the offsets and lengths of weights and scales", ALIGNMENT, span.offset, span.length
        )
    if min(kernel.ifm_shape()) < 1:
        raise VerifyException(f"the padding {list(kernel.pad)} leaves no input to read")


def _verify_block(npu: Npu, kernel: Kernel) -> None:
    whole = all(size % step == 0 for size, step in zip(kernel.block, npu.micro_block, strict=True))
    require(
        whole, f"the block {list(kernel.block)} is not a multiple of the micro-block {list(npu.micro_block)}"
    )
    _verify_inside_shram(npu, footprints.table(npu, kernel), "the table")
    partition_of(npu, kernel).verify()
