// RUN: rabbet-opt "%s" -p 'attach-target{target=ethos-u55-128},choose-schedule' | filecheck "%s" --check-prefix=AMPLE
// RUN: rabbet-opt "%s" -p 'attach-target{target=ethos-u55-128 sram=2560},choose-schedule' | filecheck "%s" --check-prefix=TIGHT
// RUN: rabbet-opt "%s" -p 'attach-target{target=ethos-u55-128 sram=512},choose-schedule' --verify-diagnostics | filecheck "%s" --check-prefix=SMALL

!q = !npu.q<i8, 0.5, 0>
!narrow = tensor<1x8x8x16x!q>
!wide = tensor<1x8x8x32x!q>

// With room to spare, each layer runs whole.
// AMPLE:     cascade.layer(%x) plan<tile = [1, 8, 8, 32]
// AMPLE-NOT: loops
// AMPLE:     cascade.layer(%f) plan<tile = [1, 8, 8, 16]

// The wide tensors take 2,048 bytes each, so they cannot both be whole.
// TIGHT: cascade.layer(%e) plan<tile = [1, {{[1-7]}}, 8, {{.*}} loops = [<id = {{[0-9]}}, axis = 1

// SMALL:      the model does not fit in 512 bytes of SRAM; the least that would do is --sram {{[0-9]+}}.
// SMALL-NEXT: These tensors make the peak:
// SMALL:      bytes 'expand'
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
