// RUN: rabbet-opt "%s" -p drop-repeated-writes | filecheck "%s"

// Only changes remain, including a change back.
// CHECK:      ethosu.command <DMA_START, <DMA_SRC = 160, DMA_DST = 2048, DMA_LEN = 512, DMA_SRC_REGION = 0, DMA_DST_REGION = 1>>
// CHECK-NEXT: ethosu.command <DMA_START, <DMA_DST = 2560>>
// CHECK-NEXT: ethosu.command <DMA_WAIT, <DMA_DST = 2048>>
// CHECK-NEXT: ethosu.command <DMA_START>
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> {
  ethosu.command <DMA_START, <DMA_SRC = 160, DMA_DST = 2048, DMA_LEN = 512, DMA_SRC_REGION = 0, DMA_DST_REGION = 1>>
  ethosu.command <DMA_START, <DMA_SRC = 160, DMA_DST = 2560, DMA_LEN = 512, DMA_SRC_REGION = 0, DMA_DST_REGION = 1>>
  ethosu.command <DMA_WAIT, <DMA_SRC = 160, DMA_DST = 2048, DMA_LEN = 512, DMA_SRC_REGION = 0, DMA_DST_REGION = 1>>
  ethosu.command <DMA_START, <DMA_SRC = 160, DMA_DST = 2048, DMA_LEN = 512, DMA_SRC_REGION = 0, DMA_DST_REGION = 1>>
}

// The next stream starts afresh.
// CHECK:      ethosu.command <DMA_START, <DMA_SRC = 160, DMA_DST = 2048, DMA_LEN = 512, DMA_SRC_REGION = 0, DMA_DST_REGION = 1>>
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> {
  ethosu.command <DMA_START, <DMA_SRC = 160, DMA_DST = 2048, DMA_LEN = 512, DMA_SRC_REGION = 0, DMA_DST_REGION = 1>>
}
