// RUN: rabbet-opt "%s" -p 'attach-target{target=ethos-u55-128 sram=112},allocate' --split-input-file --verify-diagnostics | filecheck "%s"

// A result in stripes grows over the rows that its input has given up.
// CHECK:      mem.pool <memory = arena, size = 96>
// CHECK-NEXT: %x = mem.alloc at 32
// CHECK-NEXT: %y = mem.alloc at 0
!t = tensor<1x4x4x4xi8>
!b = !mem.buffer<!t>
func.func @main() {
  %x = mem.alloc : !b loc("image")
  %y = mem.alloc : !b loc("copy")
  %copy = mem.define {
  ^bb0(%a: !t):
    %r = npu.convert %a : (!t) -> !t
    cascade.yield %r : !t
  }
  mem.input %x <name = x> : !b
  mem.compute %copy(%x) into %y <box = [[0, 1], [0, 2], [0, 4], [0, 4]]> : (!b) -> !b
  mem.compute %copy(%x) into %y <box = [[0, 1], [2, 4], [0, 4], [0, 4]]> : (!b) -> !b
  mem.output %y <name = y> : !b
  func.return
}

// -----

// From the last row on, it lies above instead.
// CHECK:      mem.pool <memory = arena, size = 96>
// CHECK-NEXT: %x = mem.alloc at 0
// CHECK-NEXT: %y = mem.alloc at 32
!t = tensor<1x4x4x4xi8>
!b = !mem.buffer<!t>
func.func @main() {
  %x = mem.alloc : !b loc("image")
  %y = mem.alloc : !b loc("copy")
  %copy = mem.define {
  ^bb0(%a: !t):
    %r = npu.convert %a : (!t) -> !t
    cascade.yield %r : !t
  }
  mem.input %x <name = x> : !b
  mem.compute %copy(%x) into %y <box = [[0, 1], [2, 4], [0, 4], [0, 4]]> : (!b) -> !b
  mem.compute %copy(%x) into %y <box = [[0, 1], [0, 2], [0, 4], [0, 4]]> : (!b) -> !b
  mem.output %y <name = y> : !b
  func.return
}

// -----

// CHECK:      this schedule does not fit in 112 bytes of SRAM; the least that would do is --sram 128.
// CHECK-NEXT: These tensors make the peak:
// CHECK-NEXT: 64 bytes 'image'
// CHECK-NEXT: 64 bytes 'copy'
!t = tensor<1x4x4x4xi8>
!b = !mem.buffer<!t>
func.func @main() {
  %x = mem.alloc : !b loc("image")
  %y = mem.alloc : !b loc("copy")
  %copy = mem.define {
  ^bb0(%a: !t):
    %r = npu.convert %a : (!t) -> !t
    cascade.yield %r : !t
  }
  mem.input %x <name = x> : !b
  mem.compute %copy(%x) into %y <box = [[0, 1], [0, 4], [0, 4], [0, 4]]> : (!b) -> !b
  mem.output %y <name = y> : !b
  func.return
}
