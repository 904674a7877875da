// RUN: rabbet-opt "%s" --split-input-file --verify-diagnostics -p ethosu-to-registers | filecheck "%s"

// A kernel's registers are written before its wait. Sizes are stored minus one, and -128 in 16 bits.
// CHECK:      ethosu.command <DMA_START, <DMA_SRC = 160, DMA_DST = 2048, DMA_LEN = 512, DMA_SRC_REGION = 0, DMA_DST_REGION = 1>>
// CHECK-NEXT: ethosu.command <DMA_WAIT, <{{.*}}ACTIVATION_MIN = 65408, {{.*}}OFM_HEIGHT = 7, {{.*}}WEIGHT_BASE = 2048, {{.*}}>>
// CHECK-NEXT: ethosu.command <CONV>
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> synchronized {
  ethosu.transfer <source = <region = 0, offset = 160, length = 512>, region = 1, offset = 2048>
  ethosu.wait <unit = dma>
  ethosu.kernel <function = <kind = conv, ifm = <>, ofm = <>, clamp = [-128, 127]>,
    shape = [8, 4, 16], ifm_depth = 16, block = [2, 4, 16], banks = <input_end = 10, accumulator_start = 14>,
    ifm = <region = 1, bases = [0, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>,
    ofm = <region = 1, bases = [512, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>,
    weights = [<region = 1, offset = 2048, length = 512>], scales = [<region = 0, offset = 0, length = 160>]>
}

// -----

// An Ethos-U65 is first told how many cores to use.
// CHECK:      ethosu.command <DMA_START, <PARALLEL_MODE = 0, DMA_SRC = 160,
// CHECK-NEXT: ethosu.command <DMA_START, <DMA_SRC = 672,
ethosu.stream #ethosu.npu<product = 65, macs = 256, banks = 48, micro_block = [2, 2, 8], input_granule = 8, accumulator_granules = [16, 20], transfers_in_flight = 2> synchronized {
  ethosu.transfer <source = <region = 0, offset = 160, length = 512>, region = 1, offset = 2048>
  ethosu.transfer <source = <region = 0, offset = 672, length = 512>, region = 1, offset = 2560>
}

// -----

// CHECK: run insert-waits before ethosu-to-registers
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> {
  ethosu.transfer <source = <region = 0, offset = 160, length = 512>, region = 1, offset = 2048>
}
