// RUN: rabbet-opt "%s" -p fold-affine --split-input-file | filecheck "%s"

// CHECK-LABEL: @through_a_transpose
// CHECK-NEXT:    %[[W:.*]] = npu.const dense<{{\[\[}}2.000000e+00], [-6.000000e+00]]>
// CHECK-NEXT:    %[[B:.*]] = npu.const dense<[3.000000e+00, -6.000000e+00]>
// CHECK-NEXT:    %y = npu.fully_connected %x, %[[W]], %[[B]]
// CHECK-NEXT:    %t = npu.transpose %y
// CHECK-NEXT:    func.return %t
func.func @through_a_transpose(%x: tensor<3x1xf32>) -> tensor<2x3xf32> {
  %w = npu.const dense<[[1.0], [2.0]]> : tensor<2x1xf32> -> tensor<2x1xf32>
  %b = npu.const dense<[0.5, 1.0]> : tensor<2xf32> -> tensor<2xf32>
  %k = npu.const dense<[[2.0], [-3.0]]> : tensor<2x1xf32> -> tensor<2x1xf32>
  %y = npu.fully_connected %x, %w, %b : (tensor<3x1xf32>, tensor<2x1xf32>, tensor<2xf32>) -> tensor<3x2xf32>
  %t = npu.transpose %y order [1, 0] : (tensor<3x2xf32>) -> tensor<2x3xf32>
  %m = npu.mul %t, %k : (tensor<2x3xf32>, tensor<2x1xf32>) -> tensor<2x3xf32>
  %a = npu.add %k, %m : (tensor<2x1xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  func.return %a : tensor<2x3xf32>
}

// -----

// CHECK-LABEL: @another_reader_needs_the_plain_result
// CHECK:         npu.mul %y, %k
func.func @another_reader_needs_the_plain_result(%x: tensor<1x1xf32>) -> (tensor<1x1xf32>, tensor<1x1xf32>) {
  %k = npu.const dense<2.0> : tensor<1x1xf32> -> tensor<1x1xf32>
  %b = npu.const dense<0.0> : tensor<1xf32> -> tensor<1xf32>
  %y = npu.fully_connected %x, %k, %b : (tensor<1x1xf32>, tensor<1x1xf32>, tensor<1xf32>) -> tensor<1x1xf32>
  %m = npu.mul %y, %k : (tensor<1x1xf32>, tensor<1x1xf32>) -> tensor<1x1xf32>
  func.return %y, %m : tensor<1x1xf32>, tensor<1x1xf32>
}
