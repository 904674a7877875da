// RUN: rabbet-opt "%s" --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck "%s"

!t = tensor<1x8x8x32xi8>
// CHECK: a layer holds only npu operators
func.func @main(%x: !t) {
  %y = cascade.layer(%x) {
  ^bb0(%a: !t):
    %c = arith.constant 0 : i32
    cascade.yield %a : !t
  } : (!t) -> !t
  func.return
}

// -----

!t = tensor<1x8x8x32xi8>
// CHECK: a layer yields one tensor
func.func @main(%x: !t) {
  %y = cascade.layer(%x) {
  ^bb0(%a: !t):
    cascade.yield %a, %a : !t, !t
  } : (!t) -> !t
  func.return
}

// -----

!t = tensor<1x8x8x32xi8>
// CHECK: a layer reads each of its inputs
func.func @main(%x: !t) {
  %y = cascade.layer(%x) {
  ^bb0(%a: !t):
    %r = npu.const dense<0> : !t -> !t
    cascade.yield %r : !t
  } : (!t) -> !t
  func.return
}

// -----

!t = tensor<1x8x8x32xi8>
// CHECK: tiles of [1, 0, 8, 32] cannot cover a result of [1, 8, 8, 32]
func.func @main(%x: !t) {
  %y = cascade.layer(%x) plan<tile = [1, 0, 8, 32]> {
  ^bb0(%a: !t):
    %r = npu.convert %a : (!t) -> !t
    cascade.yield %r : !t
  } : (!t) -> !t
  func.return
}

// -----

!t = tensor<1x8x8x32xi8>
// CHECK: a layer on the CPU runs whole
func.func @main(%x: !t) {
  %y = cascade.layer(%x) cpu "a reason" plan<tile = [1, 2, 8, 32]> {
  ^bb0(%a: !t):
    %r = npu.convert %a : (!t) -> !t
    cascade.yield %r : !t
  } : (!t) -> !t
  func.return
}

// -----

!t = tensor<1x8x8x32xi8>
// CHECK: tiles of 8 channels would split a brick of 16
func.func @main(%x: !t) {
  %y = cascade.layer(%x) plan<tile = [1, 8, 8, 8], layout = nhcwb16> {
  ^bb0(%a: !t):
    %r = npu.convert %a : (!t) -> !t
    cascade.yield %r : !t
  } : (!t) -> !t
  func.return
}

// -----

!t = tensor<4xi8>
// CHECK: bricks need a result of rank 4
func.func @main(%x: !t) {
  %y = cascade.layer(%x) plan<tile = [4], layout = nhcwb16> {
  ^bb0(%a: !t):
    %r = npu.convert %a : (!t) -> !t
    cascade.yield %r : !t
  } : (!t) -> !t
  func.return
}

// -----

!t = tensor<1x8x8x32xi8>
// CHECK: the region's arguments differ from the inputs
func.func @main(%x: !t) {
  %y = cascade.layer(%x) {
  ^bb0(%a: tensor<2048xi8>):
    %r = npu.reshape %a : (tensor<2048xi8>) -> !t
    cascade.yield %r : !t
  } : (!t) -> !t
  func.return
}

// -----

!t = tensor<1x8x8x32xi8>
// CHECK: the yielded type differs from the result
func.func @main(%x: !t) {
  %y = cascade.layer(%x) {
  ^bb0(%a: !t):
    %r = npu.reshape %a : (!t) -> tensor<2048xi8>
    cascade.yield %r : tensor<2048xi8>
  } : (!t) -> !t
  func.return
}

// -----

!t = tensor<1x8x8x32xi8>
// CHECK: there is no key tiles; did you mean tile?
func.func @main(%x: !t) {
  %y = cascade.layer(%x) plan<tiles = [1, 2, 8, 32]> {
  ^bb0(%a: !t):
    %r = npu.convert %a : (!t) -> !t
    cascade.yield %r : !t
  } : (!t) -> !t
  func.return
}

// -----

!t = tensor<1x8x8x32xi8>
// CHECK: a group holds layers
func.func @main(%x: !t) {
  %y = cascade.group axis 1 {
    %p = npu.convert %x : (!t) -> !t
    cascade.yield %p : !t
  } : !t
  func.return
}

// -----

!t = tensor<1x8x8x32xi8>
// CHECK: the yielded types differ from the results
func.func @main(%x: !t) {
  %y = cascade.group axis 1 {
    %p = cascade.layer(%x) plan<tile = [1, 2, 8, 32]> {
    ^bb0(%a: !t):
      %r = npu.convert %a : (!t) -> !t
      cascade.yield %r : !t
    } : (!t) -> !t
    cascade.yield %p : !t
  } : tensor<4xi8>
  func.return
}

// -----

!t = tensor<1x8x8x32xi8>
// CHECK: a group's last result is its last member's
func.func @main(%x: !t) {
  %y = cascade.group axis 1 {
    %p = cascade.layer(%x) plan<tile = [1, 2, 8, 32]> {
    ^bb0(%a: !t):
      %r = npu.convert %a : (!t) -> !t
      cascade.yield %r : !t
    } : (!t) -> !t
    cascade.yield %x : !t
  } : !t
  func.return
}

// -----

!t = tensor<1x8x8x32xi8>
// CHECK: a result of [1, 8, 8, 32] has no axis 4
func.func @main(%x: !t) {
  %y = cascade.group axis 4 {
    %p = cascade.layer(%x) plan<tile = [1, 2, 8, 32]> {
    ^bb0(%a: !t):
      %r = npu.convert %a : (!t) -> !t
      cascade.yield %r : !t
    } : (!t) -> !t
    cascade.yield %p : !t
  } : !t
  func.return
}

// -----

!t = tensor<1x8x8x32xi8>
// CHECK: a layer in a group needs a plan
func.func @main(%x: !t) {
  %y = cascade.group axis 1 {
    %p = cascade.layer(%x) {
    ^bb0(%a: !t):
      %r = npu.convert %a : (!t) -> !t
      cascade.yield %r : !t
    } : (!t) -> !t
    cascade.yield %p : !t
  } : !t
  func.return
}

// -----

!t = tensor<1x8x8x32xi8>
// CHECK: each member of a group must feed a later one
func.func @main(%x: !t) {
  %y = cascade.group axis 1 {
    %p = cascade.layer(%x) plan<tile = [1, 2, 8, 32]> {
    ^bb0(%a: !t):
      %r = npu.convert %a : (!t) -> !t
      cascade.yield %r : !t
    } : (!t) -> !t
    %q = cascade.layer(%x) plan<tile = [1, 2, 8, 32]> {
    ^bb0(%a: !t):
      %r = npu.convert %a : (!t) -> !t
      cascade.yield %r : !t
    } : (!t) -> !t
    cascade.yield %q : !t
  } : !t
  func.return
}

// -----

!t = tensor<1x8x8x32xi8>
// CHECK: a group inside another has one result
func.func @main(%x: !t) {
  %y = cascade.group axis 1 {
    %m, %n = cascade.group axis 3 {
      %p = cascade.layer(%x) plan<tile = [1, 2, 8, 32]> {
      ^bb0(%a: !t):
        %r = npu.convert %a : (!t) -> !t
        cascade.yield %r : !t
      } : (!t) -> !t
      %q = cascade.layer(%p) plan<tile = [1, 2, 8, 32]> {
      ^bb0(%a: !t):
        %r = npu.convert %a : (!t) -> !t
        cascade.yield %r : !t
      } : (!t) -> !t
      cascade.yield %p, %q : !t, !t
    } : !t, !t
    cascade.yield %m : !t
  } : !t
  func.return
}

// -----

!t = tensor<1x8x8x32xi8>
// CHECK: a DMA layer gives the tensor that it is given
func.func @main(%x: !t) {
  %y = cascade.layer(%x) dma {
  ^bb0(%a: !t):
    %r = npu.reshape %a : (!t) -> tensor<2048xi8>
    cascade.yield %r : tensor<2048xi8>
  } : (!t) -> tensor<2048xi8>
  func.return
}

// -----

// CHECK: a block of [2, 0, 8] is empty
!t = tensor<1x8x8x32xi8>
func.func @main(%x: !t) {
  %y = cascade.layer(%x) plan<tile = [1, 8, 8, 32], block = [2, 0, 8]> {
  ^bb0(%a: !t):
    %r = npu.convert %a : (!t) -> !t
    cascade.yield %r : !t
  } : (!t) -> !t
  func.return
}
