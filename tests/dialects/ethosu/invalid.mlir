// RUN: rabbet-opt "%s" --split-input-file --verify-diagnostics | filecheck "%s"

// CHECK: instruction 0: ACTIVATION_MAX is 40000, but the field holds -32768 to 32767
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> {
  ethosu.kernel <function = <kind = max_pool, ifm = <>, ofm = <>, clamp = [-128, 40000]>,
    shape = [8, 4, 16], ifm_depth = 16, block = [2, 4, 16], banks = <input_end = 10, accumulator_start = 14>,
    ifm = <region = 1, bases = [0, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>,
    ofm = <region = 1, bases = [512, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>>
}

// -----

// CHECK: the block [2, 3, 16] is not a multiple of the micro-block [1, 2, 8]
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> {
  ethosu.kernel <function = <kind = max_pool, ifm = <>, ofm = <>, clamp = [-128, 127]>,
    shape = [8, 4, 16], ifm_depth = 16, block = [2, 3, 16], banks = <input_end = 10, accumulator_start = 14>,
    ifm = <region = 1, bases = [0, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>,
    ofm = <region = 1, bases = [512, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>>
}

// -----

// CHECK: the accumulators (banks 14 up to 22) must have at least 16 banks
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> {
  ethosu.kernel <function = <kind = max_pool, ifm = <>, ofm = <>, clamp = [-128, 127]>,
    shape = [8, 4, 16], ifm_depth = 16, block = [8, 4, 64], banks = <input_end = 10, accumulator_start = 14>,
    ifm = <region = 1, bases = [0, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>,
    ofm = <region = 1, bases = [512, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>>
}

// -----

// CHECK: the padding [8, 0, 0, 0] leaves no input to read
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> {
  ethosu.kernel <function = <kind = max_pool, ifm = <>, ofm = <>, clamp = [-128, 127]>,
    shape = [8, 4, 16], ifm_depth = 16, block = [2, 4, 16], banks = <input_end = 10, accumulator_start = 14>,
    ifm = <region = 1, bases = [0, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>,
    ofm = <region = 1, bases = [512, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>, pad = [8, 0, 0, 0]>
}

// -----

// CHECK: the bases and strides of bricks must be multiples of 16, but one is 8
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> {
  ethosu.kernel <function = <kind = max_pool, ifm = <>, ofm = <>, clamp = [-128, 127]>,
    shape = [8, 4, 16], ifm_depth = 16, block = [2, 4, 16], banks = <input_end = 10, accumulator_start = 14>,
    ifm = <region = 1, bases = [8, 0, 0, 0], strides = [64, 16, 64], heights = [8, 8], width = 4, bricks = true>,
    ofm = <region = 1, bases = [1024, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>>
}

// -----

// CHECK: a feature map's bases and strides must be multiples of 2, but one is 1
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> {
  ethosu.kernel <function = <kind = max_pool, ifm = <bits = 16>, ofm = <>, clamp = [-128, 127]>,
    shape = [8, 4, 16], ifm_depth = 16, block = [2, 4, 16], banks = <input_end = 10, accumulator_start = 14>,
    ifm = <region = 1, bases = [1, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>,
    ofm = <region = 1, bases = [2048, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>>
}

// -----

// CHECK: the offsets and lengths of weights and scales must be multiples of 16, but one is 2056
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> {
  ethosu.kernel <function = <kind = conv, ifm = <>, ofm = <>, clamp = [-128, 127]>,
    shape = [8, 4, 16], ifm_depth = 16, block = [2, 4, 16], banks = <input_end = 10, accumulator_start = 14>,
    ifm = <region = 1, bases = [0, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>,
    ofm = <region = 1, bases = [512, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>,
    weights = [<region = 1, offset = 2056, length = 512>], scales = [<region = 0, offset = 0, length = 160>]>
}

// -----

// CHECK: the table ends at 24832 in a SHRAM of 24576
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> {
  ethosu.kernel <function = <kind = max_pool, ifm = <>, ofm = <bits = 16>, clamp = [-128, 127]>,
    shape = [8, 4, 16], ifm_depth = 16, block = [2, 4, 16], banks = <input_end = 10, accumulator_start = 14>,
    ifm = <region = 1, bases = [0, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>,
    ofm = <region = 1, bases = [2048, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>, table = 1>
}

// -----

// CHECK: a transfer's addresses and length must be multiples of 16, but one is 24
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> {
  ethosu.transfer <source = <region = 0, offset = 0, length = 24>, region = 1, offset = 0>
}

// -----

// CHECK: a transfer copies at least one byte
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> {
  ethosu.transfer <source = <region = 0, offset = 0, length = 0>, region = 1, offset = 0>
}

// -----

// CHECK: the transfer ends at 24832 in a SHRAM of 24576
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> {
  ethosu.transfer <source = <region = 0, offset = 0, length = 512>, region = 259, offset = 24320>
}

// -----

// CHECK: instruction 2: a kernel without a table has overwritten this one's table
ethosu.stream #ethosu.npu<product = 55, macs = 64, banks = 16, micro_block = [1, 1, 8], input_granule = 2, accumulator_granules = [4, 8]> {
  ethosu.transfer <source = <region = 0, offset = 0, length = 256>, region = 259, offset = 14336>
  ethosu.kernel <function = <kind = max_pool, ifm = <>, ofm = <>, clamp = [-128, 127]>,
    shape = [8, 4, 16], ifm_depth = 16, block = [2, 4, 16], banks = <input_end = 6, accumulator_start = 10>,
    ifm = <region = 1, bases = [0, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>,
    ofm = <region = 1, bases = [512, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>>
  ethosu.kernel <function = <kind = max_pool, ifm = <>, ofm = <>, clamp = [-128, 127]>,
    shape = [8, 4, 16], ifm_depth = 16, block = [2, 4, 16], banks = <input_end = 6, accumulator_start = 10>,
    ifm = <region = 1, bases = [0, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>,
    ofm = <region = 1, bases = [1024, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>, table = 0>
}

// -----

// CHECK: instruction 1: it needs a dma wait that leaves at most 0 pending
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> synchronized {
  ethosu.transfer <source = <region = 0, offset = 160, length = 512>, region = 1, offset = 2048>
  ethosu.kernel <function = <kind = conv, ifm = <>, ofm = <>, clamp = [-128, 127]>,
    shape = [8, 4, 16], ifm_depth = 16, block = [2, 4, 16], banks = <input_end = 10, accumulator_start = 14>,
    ifm = <region = 1, bases = [0, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>,
    ofm = <region = 1, bases = [512, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>,
    weights = [<region = 1, offset = 2048, length = 512>], scales = [<region = 0, offset = 0, length = 160>]>
}

// -----

// CHECK: instruction 2: it needs a kernel wait that leaves at most 0 pending
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> synchronized {
  ethosu.kernel <function = <kind = conv, ifm = <>, ofm = <>, clamp = [-128, 127]>,
    shape = [8, 4, 16], ifm_depth = 16, block = [2, 4, 16], banks = <input_end = 10, accumulator_start = 14>,
    ifm = <region = 1, bases = [0, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>,
    ofm = <region = 1, bases = [512, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>,
    weights = [<region = 1, offset = 2048, length = 512>], scales = [<region = 0, offset = 0, length = 160>]>
  ethosu.wait <unit = kernel, pending = 1>
  ethosu.transfer <source = <region = 0, offset = 160, length = 512>, region = 1, offset = 2048>
}

// -----

// CHECK: instruction 1: blockdep is 3, but at most 1 is safe
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> synchronized {
  ethosu.kernel <function = <kind = max_pool, ifm = <>, ofm = <>, clamp = [-128, 127]>,
    shape = [8, 4, 16], ifm_depth = 16, block = [2, 4, 16], banks = <input_end = 10, accumulator_start = 14>,
    ifm = <region = 1, bases = [0, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>,
    ofm = <region = 1, bases = [512, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>>
  ethosu.kernel <function = <kind = max_pool, ifm = <>, ofm = <>, clamp = [-128, 127]>,
    shape = [8, 4, 16], ifm_depth = 16, block = [4, 4, 16], banks = <input_end = 10, accumulator_start = 14>,
    ifm = <region = 1, bases = [512, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>,
    ofm = <region = 1, bases = [1024, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>, blockdep = 3>
}

// -----

// CHECK: a stream holds kernels, transfers and waits, or only commands
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> {
  ethosu.wait <unit = dma>
  ethosu.command <DMA_WAIT>
}

// -----

// CHECK: DMA_LEN is not a command
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> {
  ethosu.command <DMA_LEN 16>
}

// -----

// CHECK: CONV is not a register
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> {
  ethosu.command <DMA_WAIT, <CONV = 0>>
}

// -----

// CHECK: the kind of POOL is 3
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> {
  ethosu.command <POOL 3>
}

// -----

// CHECK: BLOCKDEP cannot hold 4
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> {
  ethosu.command <DMA_WAIT, <BLOCKDEP = 4>>
}

// -----

// CHECK: DMA_START needs the register DMA_SRC_REGION, which has not been set
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> {
  ethosu.command <DMA_START>
}

// -----

// Hazards are also proved of commands.
// CHECK: instruction 1: it needs a dma wait
ethosu.stream #ethosu.npu<product = 65, macs = 256, banks = 48, micro_block = [2, 2, 8], input_granule = 8, accumulator_granules = [16, 20], transfers_in_flight = 2> synchronized {
  ethosu.command <DMA_START, <DMA_SRC_REGION = 0, DMA_DST_REGION = 1, DMA_SRC = 0, DMA_DST = 0, DMA_LEN = 16>>
  ethosu.command <DMA_START, <DMA_SRC = 16>>
}
