// RUN: %roundtrip | filecheck "%s"

!t = tensor<1x4x4x4xi8>
!b = !mem.buffer<!t>

// A buffer may be read while a copy reads it too.
// CHECK:      dma.reserve 64
// CHECK-NEXT: %token = dma.start %x into %y : !mem.buffer<tensor<1x4x4x4xi8>> -> !mem.buffer<tensor<1x4x4x4xi8>>
// CHECK-NEXT: mem.compute %copy(%x) into %z
// CHECK-NEXT: dma.wait %token
func.func @main() {
  %x = mem.alloc : !b
  %y = mem.alloc : !b
  %z = mem.alloc : !b
  %copy = mem.define {
  ^bb0(%a: !t):
    %r = npu.convert %a : (!t) -> !t
    cascade.yield %r : !t
  }
  dma.reserve 64
  %token = dma.start %x into %y : !b -> !b
  mem.compute %copy(%x) into %z <box = [[0, 1], [0, 4], [0, 4], [0, 4]]> : (!b) -> !b
  dma.wait %token
  func.return
}
