"""A kernel's division of the SHRAM, stated in the terms of the `mem` dialect."""

from __future__ import annotations

from rabbet.dialects.ethosu import shram
from rabbet.dialects.ethosu.operations import ELEMENTWISE, Kernel, Npu
from rabbet.dialects.mem.partition import Partition, Share


def partition_of(npu: Npu, kernel: Kernel) -> Partition:
    """The banks that the kernel's registers give to each user, beside what its blocks need."""
    function, banks = kernel.function, kernel.banks
    ifm_block = shram.input_block(npu, function, kernel.block, kernel.ifm_depth, kernel.part_kernel)
    inputs, others = map(int, shram.banks_needed(npu, function, kernel.block, ifm_block, kernel.shape[0]))
    first, top = shram.OUTPUT_BANKS, shram.top_bank(npu, kernel.table is not None)
    shares = [Share("output", 0, first, first), Share("tables", top, npu.banks, npu.banks - top)]
    if function.kind in ELEMENTWISE and others:
        shares.append(Share("input", first, banks.ifm2_start, inputs))
        shares.append(Share("second input", banks.ifm2_start, banks.input_end, others))
    else:
        shares.append(Share("input", first, banks.input_end, inputs))
    accumulators = 0 if function.kind in ELEMENTWISE else others
    shares.append(Share("accumulators", banks.accumulator_start, top, accumulators))
    return Partition(npu.banks, tuple(shares))
