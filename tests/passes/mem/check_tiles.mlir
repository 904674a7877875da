// RUN: rabbet-opt "%s" -p check-tiles --split-input-file --verify-diagnostics | filecheck "%s"

// CHECK: func.func @whole
!b = !mem.buffer<tensor<4xi8>>
func.func @whole() {
  %x = mem.alloc : !b
  %y = mem.alloc : !b
  mem.input %x <name = x> : !b
  %t = dma.start %x into %y : !b -> !b
  dma.wait %t
  mem.output %y <name = y> : !b
  func.return
}

// -----

// CHECK: layer 'y': mem.output reads a part of its buffer that nothing has written
!b = !mem.buffer<tensor<4xi8>>
func.func @short() {
  %x = mem.alloc : !b
  %y = mem.alloc : !b
  mem.input %x <name = x> : !b
  %t = dma.start %x into %y part<box = [[0, 3]]> : !b -> !b
  dma.wait %t
  mem.output %y <name = y> : !b loc("y")
  func.return
}
