.version 1

.stream ethos-u55-64
.layer "gemm4"
    dma u8[96] @ scratch:0x4f0  ; at 0x20
        <- u8[96] @ constants:0x180
.layer "conv0"
    avg_pool i8[3, 64, 1] @ scratch:0x400 {zero=-128, strides=[1, 3, 1]}  ; at 0x124
        <- i8[3, 64, 1] @ scratch:0x0 {zero=-128}
        with ofm_scale=[1, 0], block=[1, 16, 16], blockdep=3
    conv i8[8, 8, 8] @ scratch:0x0 {zero=-128, layout=nhcwb16}  ; at 0x1e0
        <- i8[8, 8, 3] @ scratch:0x400 {zero=-128}
        with taps=[3, 3], pad=[1, 1, 1, 1], weights=u8[304] @ constants:0x50
        with scales=u8[80] @ constants:0x0, part_kernel, block=[8, 8, 8]
.layer "globalaveragepool2"
    avg_pool i16[1, 1, 8] @ scratch:0x400 {layout=nhcwb16}  ; at 0x278
        <- i8[8, 8, 8] @ scratch:0x0 {layout=nhcwb16}
        with taps=[8, 8], ofm_scale=[1, 0], block=[1, 1, 8]
    avg_pool i8[1, 1, 8] @ scratch:0x0 {zero=-128, layout=nhcwb16}  ; at 0x2f0
        <- i16[1, 1, 8] @ scratch:0x400 {zero=-8192, layout=nhcwb16}
        with ofm_scale=[1388932485, 35], block=[1, 1, 8]
.layer "gemm4"
    conv i8[1, 1, 4] @ scratch:0x10 {zero=4}  ; at 0x378
        <- i8[1, 1, 8] @ scratch:0x0 {zero=-128, layout=nhcwb16}
        with weights=u8[48] @ scratch:0x520, scales=u8[48] @ scratch:0x4f0, part_kernel
        with block=[1, 1, 8]
        with dma_wait=0
    STOP            0xffff          ; at 0x37c
