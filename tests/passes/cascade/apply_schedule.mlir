// RUN: rabbet-opt "%s" -p 'attach-target{target=ethos-u55-128},apply-schedule' --split-input-file --verify-diagnostics | filecheck "%s"

!q = !npu.q<i8, 0.5, 0>
!narrow = tensor<1x8x8x16x!q>
!wide = tensor<1x8x8x32x!q>
// Loops become groups, and leave the plans.
// CHECK:      cascade.group axis 1 {
// CHECK-NEXT:   cascade.group axis 3 {
// CHECK-NEXT:     %e = cascade.layer(%x) plan<tile = [1, 4, 8, 16], block = [2, 8, 16], layout = nhcwb16> {
// CHECK:          %[[F:.*]] = cascade.layer(%e)
// CHECK:          cascade.yield %[[F]]
// CHECK:        %[[Y:.*]] = cascade.layer(
// CHECK:        cascade.yield %[[Y]]
func.func @main(%x: !narrow) -> !narrow {
  %e = cascade.layer(%x) plan<tile = [1, 4, 8, 16], block = [2, 8, 16], layout = nhcwb16, loops = [<id = 0, axis = 1>, <id = 1, axis = 3>]> {
  ^bb0(%a: !narrow):
    %w = npu.const dense<1> : tensor<32x1x1x16xi8> -> tensor<32x1x1x16x!q>
    %b = npu.const dense<0> : tensor<32xi32> -> tensor<32xi32>
    %r = npu.conv %a, %w, %b window<> : (!narrow, tensor<32x1x1x16x!q>, tensor<32xi32>) -> !wide
    cascade.yield %r : !wide
  } : (!narrow) -> !wide loc("expand")
  %f = cascade.layer(%e) plan<tile = [1, 2, 8, 16], block = [2, 8, 16], loops = [<id = 0, axis = 1>, <id = 1, axis = 3>]> {
  ^bb0(%a: !wide):
    %w = npu.const dense<1> : tensor<1x3x3x32xi8> -> tensor<1x3x3x32x!q>
    %b = npu.const dense<0> : tensor<32xi32> -> tensor<32xi32>
    %r = npu.depthwise %a, %w, %b window<size = [3, 3], pad = [1, 1, 1, 1]> : (!wide, tensor<1x3x3x32x!q>, tensor<32xi32>) -> !wide
    cascade.yield %r : !wide
  } : (!wide) -> !wide loc("filter")
  %y = cascade.layer(%f) plan<tile = [1, 2, 8, 16], block = [2, 8, 16], loops = [<id = 0, axis = 1>]> {
  ^bb0(%a: !wide):
    %w = npu.const dense<1> : tensor<16x1x1x32xi8> -> tensor<16x1x1x32x!q>
    %b = npu.const dense<0> : tensor<16xi32> -> tensor<16xi32>
    %r = npu.conv %a, %w, %b window<> : (!wide, tensor<16x1x1x32x!q>, tensor<16xi32>) -> !narrow
    cascade.yield %r : !narrow
  } : (!wide) -> !narrow loc("project")
  func.return %y : !narrow
}

// -----

!q = !npu.q<i8, 0.5, 0>
!narrow = tensor<1x8x8x16x!q>
!wide = tensor<1x8x8x32x!q>
// CHECK: layer 'project': entry 2 of the schedule is illegal: the CPU runs while its result is live
func.func @main(%x: !narrow) -> !narrow {
  %e = cascade.layer(%x) plan<tile = [1, 8, 8, 32], block = [2, 8, 16]> {
  ^bb0(%a: !narrow):
    %w = npu.const dense<1> : tensor<32x1x1x16xi8> -> tensor<32x1x1x16x!q>
    %b = npu.const dense<0> : tensor<32xi32> -> tensor<32xi32>
    %r = npu.conv %a, %w, %b window<> : (!narrow, tensor<32x1x1x16x!q>, tensor<32xi32>) -> !wide
    cascade.yield %r : !wide
  } : (!narrow) -> !wide loc("expand")
  %f = cascade.layer(%e) plan<tile = [1, 8, 8, 32], block = [2, 8, 16]> {
  ^bb0(%a: !wide):
    %w = npu.const dense<1> : tensor<1x3x3x32xi8> -> tensor<1x3x3x32x!q>
    %b = npu.const dense<0> : tensor<32xi32> -> tensor<32xi32>
    %r = npu.depthwise %a, %w, %b window<size = [3, 3], pad = [1, 1, 1, 1]> : (!wide, tensor<1x3x3x32x!q>, tensor<32xi32>) -> !wide
    cascade.yield %r : !wide
  } : (!wide) -> !wide loc("filter")
  %y = cascade.layer(%f) plan<tile = [1, 8, 8, 16], block = [2, 8, 16], layout = nhcwb16> {
  ^bb0(%a: !wide):
    %w = npu.const dense<1> : tensor<16x1x1x32xi8> -> tensor<16x1x1x32x!q>
    %b = npu.const dense<0> : tensor<16xi32> -> tensor<16xi32>
    %r = npu.conv %a, %w, %b window<> : (!wide, tensor<16x1x1x32x!q>, tensor<16xi32>) -> !narrow
    cascade.yield %r : !narrow
  } : (!wide) -> !narrow loc("project")
  func.return %y : !narrow
}

// -----

!q = !npu.q<i8, 0.5, 0>
!narrow = tensor<1x8x8x16x!q>
!wide = tensor<1x8x8x32x!q>
// CHECK: layer 'expand': it has no plan
func.func @main(%x: !narrow) -> !narrow {
  %e = cascade.layer(%x) {
  ^bb0(%a: !narrow):
    %w = npu.const dense<1> : tensor<32x1x1x16xi8> -> tensor<32x1x1x16x!q>
    %b = npu.const dense<0> : tensor<32xi32> -> tensor<32xi32>
    %r = npu.conv %a, %w, %b window<> : (!narrow, tensor<32x1x1x16x!q>, tensor<32xi32>) -> !wide
    cascade.yield %r : !wide
  } : (!narrow) -> !wide loc("expand")
  %f = cascade.layer(%e) {
  ^bb0(%a: !wide):
    %w = npu.const dense<1> : tensor<1x3x3x32xi8> -> tensor<1x3x3x32x!q>
    %b = npu.const dense<0> : tensor<32xi32> -> tensor<32xi32>
    %r = npu.depthwise %a, %w, %b window<size = [3, 3], pad = [1, 1, 1, 1]> : (!wide, tensor<1x3x3x32x!q>, tensor<32xi32>) -> !wide
    cascade.yield %r : !wide
  } : (!wide) -> !wide loc("filter")
  %y = cascade.layer(%f) {
  ^bb0(%a: !wide):
    %w = npu.const dense<1> : tensor<16x1x1x32xi8> -> tensor<16x1x1x32x!q>
    %b = npu.const dense<0> : tensor<16xi32> -> tensor<16xi32>
    %r = npu.conv %a, %w, %b window<> : (!wide, tensor<16x1x1x32x!q>, tensor<16xi32>) -> !narrow
    cascade.yield %r : !narrow
  } : (!wide) -> !narrow loc("project")
  func.return %y : !narrow
}
