// The network of docs/walkthrough.md: a 1x1 convolution widens 8 channels to 32, a depthwise 3x3 filters
// them, and another 1x1 narrows them again. All weights are alike, to keep the text short.
!q = !npu.q<i8, 0.5, 0>
!w = !npu.q<i8, 0.0625, 0>
!narrow = tensor<1x8x8x8x!q>
!wide = tensor<1x8x8x32x!q>

func.func @main(%x: !narrow) -> !narrow {
  %w1 = npu.const dense<4> : tensor<32x1x1x8xi8> -> tensor<32x1x1x8x!w>
  %w2 = npu.const dense<2> : tensor<1x3x3x32xi8> -> tensor<1x3x3x32x!w>
  %w3 = npu.const dense<1> : tensor<8x1x1x32xi8> -> tensor<8x1x1x32x!w>
  %b32 = npu.const dense<0> : tensor<32xi32> -> tensor<32xi32>
  %b8 = npu.const dense<0> : tensor<8xi32> -> tensor<8xi32>
  %e = npu.conv %x, %w1, %b32 window<> : (!narrow, tensor<32x1x1x8x!w>, tensor<32xi32>) -> !wide loc("expand")
  %f = npu.depthwise %e, %w2, %b32 window<size = [3, 3], pad = [1, 1, 1, 1]> : (!wide, tensor<1x3x3x32x!w>, tensor<32xi32>) -> !wide loc("filter")
  %y = npu.conv %f, %w3, %b8 window<> : (!wide, tensor<8x1x1x32x!w>, tensor<8xi32>) -> !narrow loc("project")
  func.return %y : !narrow
}
