// RUN: rabbet-opt "%s" --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck "%s"

!t = tensor<1x4x4x4xi8>
!b = !mem.buffer<!t>
// CHECK: the two ends of a copy must hold the same tensor in the same layout
func.func @main() {
  %x = mem.alloc : !b
  %y = mem.alloc : !mem.buffer<tensor<4xi8>>
  %token = dma.start %x into %y : !b -> !mem.buffer<tensor<4xi8>>
  dma.wait %token
  func.return
}

// -----

!t = tensor<1x4x4x4xi8>
!b = !mem.buffer<!t>
// CHECK: the constant memory cannot be written
func.func @main() {
  %x = mem.alloc : !b
  %y = mem.alloc : !b
  %k = mem.constant dense<1> : !t -> !mem.buffer<!t, <memory = constants>>
  %token = dma.start %x into %k : !b -> !mem.buffer<!t, <memory = constants>>
  dma.wait %token
  func.return
}

// -----

!t = tensor<1x4x4x4xi8>
!b = !mem.buffer<!t>
// CHECK: a token is awaited exactly once
func.func @main() {
  %x = mem.alloc : !b
  %y = mem.alloc : !b
  %token = dma.start %x into %y : !b -> !b
  func.return
}

// -----

!t = tensor<1x4x4x4xi8>
!b = !mem.buffer<!t>
// CHECK: a token is awaited exactly once
func.func @main() {
  %x = mem.alloc : !b
  %y = mem.alloc : !b
  %token = dma.start %x into %y : !b -> !b
  dma.wait %token
  dma.wait %token
  func.return
}

// -----

!t = tensor<1x4x4x4xi8>
!b = !mem.buffer<!t>
// CHECK: a token is awaited after its start
func.func @main() {
  %x = mem.alloc : !b
  %y = mem.alloc : !b
  dma.wait %token
  %token = dma.start %x into %y : !b -> !b
  func.return
}

// -----

!t = tensor<1x4x4x4xi8>
!b = !mem.buffer<!t>
// CHECK: mem.compute touches what a copy is still writing
func.func @main() {
  %x = mem.alloc : !b
  %y = mem.alloc : !b
  %z = mem.alloc : !b
  %copy = mem.define {
  ^bb0(%a: !t):
    %r = npu.convert %a : (!t) -> !t
    cascade.yield %r : !t
  }
  %token = dma.start %x into %y : !b -> !b
  mem.compute %copy(%y) into %z <box = [[0, 1], [0, 4], [0, 4], [0, 4]]> : (!b) -> !b
  dma.wait %token
  func.return
}

// -----

!t = tensor<1x4x4x4xi8>
!b = !mem.buffer<!t>
// CHECK: mem.compute writes what a copy is still reading
func.func @main() {
  %x = mem.alloc : !b
  %y = mem.alloc : !b
  %z = mem.alloc : !b
  %copy = mem.define {
  ^bb0(%a: !t):
    %r = npu.convert %a : (!t) -> !t
    cascade.yield %r : !t
  }
  %token = dma.start %x into %y : !b -> !b
  mem.compute %copy(%z) into %x <box = [[0, 1], [0, 4], [0, 4], [0, 4]]> : (!b) -> !b
  dma.wait %token
  func.return
}

// -----

// CHECK: a token comes from a dma.start
func.func @main(%token: !dma.token) {
  dma.wait %token
  func.return
}

// -----

!t = tensor<1x4x4x4xi8>
!b = !mem.buffer<!t>
!ring = !mem.buffer<!t, <memory = fast, ring = [1, 2, 4, 4]>>
// Rows 0 and 2 share a place in the ring.
// CHECK: dma.start touches what a copy is still writing
func.func @main() {
  %x = mem.alloc : !b
  %y = mem.alloc : !ring
  %first = dma.start %x into %y part<box = [[0, 1], [0, 1], [0, 4], [0, 4]]> : !b -> !ring
  %second = dma.start %x into %y part<box = [[0, 1], [2, 3], [0, 4], [0, 4]]> : !b -> !ring
  dma.wait %first
  dma.wait %second
  func.return
}

// -----

// CHECK: -16 bytes cannot be reserved
func.func @main() {
  dma.reserve -16
  func.return
}

// -----

// CHECK: the box {{.*}} does not fit its buffer
!b = !mem.buffer<tensor<4xi8>>
func.func @main() {
  %x = mem.alloc : !b
  %y = mem.alloc : !b
  %token = dma.start %x into %y part<box = [[2, 5]]> : !b -> !b
  dma.wait %token
  func.return
}
