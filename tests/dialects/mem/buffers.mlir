// RUN: %roundtrip | filecheck "%s"

!t = tensor<1x4x4x4xi8>
!b = !mem.buffer<!t>

// The result grows over the rows of the input that the first stripe has finished with.
// CHECK:      mem.pool <memory = arena, size = 96>
// CHECK-NEXT: %x = mem.alloc at 32 : !mem.buffer<tensor<1x4x4x4xi8>>
// CHECK:      mem.input %x <name = x>
// CHECK-NEXT: mem.compute %copy(%x) into %y <box = {{.}}[0, 1], [0, 2], [0, 4], [0, 4]]>
// CHECK:      %ring = mem.alloc : !mem.buffer<tensor<1x4x4x4xi8>, <memory = fast, layout = nhcwb16, ring = [1, 2, 4, 4]>>
// CHECK-NEXT: %flat = mem.view %y : {{.*}} to !mem.buffer<tensor<64xi8>>
func.func @main() {
  mem.pool <memory = arena, size = 96>
  %x = mem.alloc at 32 : !b
  %y = mem.alloc at 0 : !b
  %copy = mem.define {
  ^bb0(%a: !t):
    %r = npu.convert %a : (!t) -> !t
    cascade.yield %r : !t
  }
  mem.input %x <name = x> : !b
  mem.compute %copy(%x) into %y <box = [[0, 1], [0, 2], [0, 4], [0, 4]]> : (!b) -> !b
  mem.compute %copy(%x) into %y <box = [[0, 1], [2, 4], [0, 4], [0, 4]]> : (!b) -> !b
  %ring = mem.alloc : !mem.buffer<!t, <memory = fast, layout = nhcwb16, ring = [1, 2, 4, 4]>>
  %flat = mem.view %y : !b to !mem.buffer<tensor<64xi8>>
  mem.output %y <name = y> : !b
  func.return
}
