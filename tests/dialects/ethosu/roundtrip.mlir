// RUN: %roundtrip | filecheck "%s"

%in = mem.alloc at 0 : !mem.buffer<tensor<1x8x4x16xi8>>
%out = mem.alloc at 512 : !mem.buffer<tensor<1x8x4x16xi8>>

// CHECK:      ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> reads(%in : !mem.buffer<tensor<1x8x4x16xi8>>) writes(%out : !mem.buffer<tensor<1x8x4x16xi8>>) {
// CHECK-NEXT: ethosu.transfer <source = <region = 0, offset = 160, length = 512>, region = 1, offset = 2048>
// CHECK-NEXT: ethosu.wait <unit = dma>
// CHECK-NEXT: ethosu.kernel <function = <kind = conv, ifm = <>, ofm = <>, clamp = [-128, 127]>, shape = [8, 4, 16], {{.*}} weights = [<region = 1, offset = 2048, length = 512>], {{.*}} blockdep = 2>
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]>
    reads(%in : !mem.buffer<tensor<1x8x4x16xi8>>) writes(%out : !mem.buffer<tensor<1x8x4x16xi8>>) {
  ethosu.transfer <source = <region = 0, offset = 160, length = 512>, region = 1, offset = 2048>
  ethosu.wait <unit = dma>
  ethosu.kernel <function = <kind = conv, ifm = <>, ofm = <>, clamp = [-128, 127]>,
    shape = [8, 4, 16], ifm_depth = 16, block = [2, 4, 16], banks = <input_end = 10, accumulator_start = 14>,
    ifm = <region = 1, bases = [0, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>,
    ofm = <region = 1, bases = [512, 0, 0, 0], strides = [64, 16, 1], heights = [8, 8], width = 4>, blockdep = 2,
    weights = [<region = 1, offset = 2048, length = 512>], scales = [<region = 0, offset = 0, length = 160>]>
}

// CHECK:      ethosu.stream {{.*}} synchronized {
// CHECK-NEXT: ethosu.command <DMA_START, <DMA_SRC = 160, DMA_DST = 2048, DMA_LEN = 512, DMA_SRC_REGION = 0, DMA_DST_REGION = 1>>
// CHECK-NEXT: ethosu.command <KERNEL_WAIT 1>
// CHECK-NEXT: ethosu.command <DMA_WAIT>
ethosu.stream #ethosu.npu<product = 55, macs = 128, banks = 24, micro_block = [1, 2, 8], input_granule = 4, accumulator_granules = [8, 12]> synchronized {
  ethosu.command <DMA_START, <DMA_SRC = 160, DMA_DST = 2048, DMA_LEN = 512, DMA_SRC_REGION = 0, DMA_DST_REGION = 1>>
  ethosu.command <KERNEL_WAIT 1>
  ethosu.command <DMA_WAIT>
}
