// RUN: rabbet-opt "%s" -p fold-qdq --split-input-file | filecheck "%s"

// The bias is counted in units of 0.5 * 0.25, and the ReLU is a clamp at the zero point.
// CHECK-LABEL: @layer
// CHECK-NEXT:    %w = npu.const
// CHECK-NEXT:    %[[B:.*]] = npu.const dense<[8, -4]> : tensor<2xi32>
// CHECK-NEXT:    %[[Y:.*]] = npu.fully_connected %x, %w, %[[B]] output<min = 3> : {{.*}} -> tensor<1x2x!npu.q<i8, 0.5, 3>>
// CHECK-NEXT:    npu.reshape %[[Y]]
// CHECK-NEXT:    func.return
!q = !npu.q<i8, 0.5, 3>
func.func @layer(%x: tensor<1x1x!q>) -> tensor<2x!q> {
  %w = npu.const dense<[[1], [2]]> : tensor<2x1xi8> -> tensor<2x1x!npu.q<i8, 0.25, 0>>
  %b = npu.const dense<[1.0, -0.5]> : tensor<2xf32> -> tensor<2xf32>
  %fx = npu.convert %x : (tensor<1x1x!q>) -> tensor<1x1xf32>
  %fw = npu.convert %w : (tensor<2x1x!npu.q<i8, 0.25, 0>>) -> tensor<2x1xf32>
  %y = npu.fully_connected %fx, %fw, %b : (tensor<1x1xf32>, tensor<2x1xf32>, tensor<2xf32>) -> tensor<1x2xf32>
  %flat = npu.reshape %y : (tensor<1x2xf32>) -> tensor<2xf32>
  %relu = npu.convert %flat output<min = 0.0> : (tensor<2xf32>) -> tensor<2xf32>
  %q = npu.convert %relu : (tensor<2xf32>) -> tensor<2x!q>
  func.return %q : tensor<2x!q>
}

// -----

// CHECK-LABEL: @softmax_with_a_float_result
// CHECK-NEXT:    %[[P:.*]] = npu.softmax %x : {{.*}} -> tensor<4x!npu.q<i8, 0.00390625, -128>>
// CHECK-NEXT:    npu.convert %[[P]] : {{.*}} -> tensor<4xf32>
func.func @softmax_with_a_float_result(%x: tensor<4x!npu.q<i8, 0.5, 0>>) -> tensor<4xf32> {
  %f = npu.convert %x : (tensor<4x!npu.q<i8, 0.5, 0>>) -> tensor<4xf32>
  %p = npu.softmax %f : (tensor<4xf32>) -> tensor<4xf32>
  func.return %p : tensor<4xf32>
}

// -----

// CHECK-LABEL: @swish
// CHECK-NEXT:    %[[T:.*]] = npu.const {{.*}} -> tensor<256xi8>
// CHECK-NEXT:    npu.lookup %x, %[[T]]
// CHECK-NEXT:    func.return
!t = tensor<4x!npu.q<i8, 0.0625, 0>>
func.func @swish(%x: !t) -> !t {
  %f = npu.convert %x : (!t) -> tensor<4xf32>
  %s = npu.activate %f <curve = logistic> : (tensor<4xf32>) -> tensor<4xf32>
  %m = npu.mul %f, %s : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %q = npu.convert %m : (tensor<4xf32>) -> !t
  func.return %q : !t
}

// -----

// The clamp excludes zero, so it must see the padding.
// CHECK-LABEL: @clamp_after_padding
// CHECK-NEXT:    npu.pad %x
// CHECK-NEXT:    npu.convert {{.*}} output<min = 2>
!q = !npu.q<i8, 0.5, 0>
func.func @clamp_after_padding(%x: tensor<2x!q>) -> tensor<3x!q> {
  %f = npu.convert %x : (tensor<2x!q>) -> tensor<2xf32>
  %p = npu.pad %f before [1] : (tensor<2xf32>) -> tensor<3xf32>
  %c = npu.convert %p output<min = 1.0> : (tensor<3xf32>) -> tensor<3xf32>
  %q = npu.convert %c : (tensor<3xf32>) -> tensor<3x!q>
  func.return %q : tensor<3x!q>
}
