// RUN: rabbet-opt "%s" -p 'quantize{ranges=-64.0,63.5,0.0,255.0}' | filecheck "%s"
// RUN: rabbet-opt "%s" -p 'quantize{ranges=-64.0,63.5}' --verify-diagnostics | filecheck "%s" --check-prefix SHORT

// Two tensors get a scale: the input, and the layer after its ReLU.
// CHECK:      %[[X:.*]] = npu.convert %x : {{.*}} -> tensor<1x2x!npu.q<i8, 0.5, 0>>
// CHECK:      %[[W:.*]] = npu.const dense<{{\[\[}}127, -1], [4, 127]]> {{.*}} -> tensor<2x2x!npu.q<i8, [1.0, 0.25], 0, axis 0>>
// CHECK:      %[[B:.*]] = npu.const dense<[2, 8]> : tensor<2xi32>
// CHECK:      %[[Y:.*]] = npu.fully_connected %[[X]], %[[W]], %[[B]] : {{.*}} -> tensor<1x2x!npu.q<i8, 1.0, -128>>
// CHECK-NEXT: npu.convert %[[Y]] : {{.*}} -> tensor<1x2xf32>
// SHORT: 2 tensors need 4 limits, not 2
func.func @main(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %w = npu.const dense<[[127.0, -1.0], [1.0, 31.75]]> : tensor<2x2xf32> -> tensor<2x2xf32>
  %b = npu.const dense<1.0> : tensor<2xf32> -> tensor<2xf32>
  %y = npu.fully_connected %x, %w, %b : (tensor<1x2xf32>, tensor<2x2xf32>, tensor<2xf32>) -> tensor<1x2xf32>
  %relu = npu.convert %y output<min = 0.0> : (tensor<1x2xf32>) -> tensor<1x2xf32>
  func.return %relu : tensor<1x2xf32>
}
