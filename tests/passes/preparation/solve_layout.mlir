// RUN: rabbet-opt "%s" -p solve-layout --split-input-file | filecheck "%s"

// CHECK-LABEL: @region
// CHECK-NEXT:    %[[J:.*]] = npu.concat %x, %x axis 3
// CHECK-NEXT:    %[[P:.*]] = npu.pad %[[J]] before [0, 1, 0, 0]
// CHECK-NEXT:    func.return %[[P]]
func.func @region(%x: tensor<1x4x5x3xi8>) -> tensor<1x5x5x6xi8> {
  %t = npu.transpose %x order [0, 3, 1, 2] : (tensor<1x4x5x3xi8>) -> tensor<1x3x4x5xi8>
  %j = npu.concat %t, %t axis 1 : (tensor<1x3x4x5xi8>, tensor<1x3x4x5xi8>) -> tensor<1x6x4x5xi8>
  %p = npu.pad %j before [0, 0, 1, 0] : (tensor<1x6x4x5xi8>) -> tensor<1x6x5x5xi8>
  %y = npu.transpose %p order [0, 2, 3, 1] : (tensor<1x6x5x5xi8>) -> tensor<1x5x5x6xi8>
  func.return %y : tensor<1x5x5x6xi8>
}

// -----

// CHECK-LABEL: @flatten
// CHECK:         %[[FLAT:.*]] = npu.reshape %x
// CHECK-NEXT:    %[[W:.*]] = npu.const dense<{{\[\[}}0, 2, 4, 1, 3, 5]]>
// CHECK-NEXT:    npu.fully_connected %[[FLAT]], %[[W]], %b
func.func @flatten(%x: tensor<1x1x2x3xi8>) -> tensor<1x1xi8> {
  %w = npu.const dense<[[0, 1, 2, 3, 4, 5]]> : tensor<1x6xi8> -> tensor<1x6xi8>
  %b = npu.const dense<0> : tensor<1xi32> -> tensor<1xi32>
  %t = npu.transpose %x order [0, 3, 1, 2] : (tensor<1x1x2x3xi8>) -> tensor<1x3x1x2xi8>
  %flat = npu.reshape %t : (tensor<1x3x1x2xi8>) -> tensor<1x6xi8>
  %y = npu.fully_connected %flat, %w, %b : (tensor<1x6xi8>, tensor<1x6xi8>, tensor<1xi32>) -> tensor<1x1xi8>
  func.return %y : tensor<1x1xi8>
}

// -----

// CHECK-LABEL: @channel_shuffle
// CHECK-NEXT:    npu.const dense<{{\[\[\[\[}}1, 0, 0, 0]]], {{\[\[\[}}0, 0, 1, 0]]], {{\[\[\[}}0, 1, 0, 0]]], {{\[\[\[}}0, 0, 0, 1]]]]>
// CHECK-NEXT:    npu.const dense<0>
// CHECK-NEXT:    npu.conv %x
// CHECK-NEXT:    func.return
!q = !npu.q<i8, 0.5, 3>
func.func @channel_shuffle(%x: tensor<1x3x3x4x!q>) -> tensor<1x3x3x4x!q> {
  %g = npu.reshape %x : (tensor<1x3x3x4x!q>) -> tensor<9x2x2x!q>
  %t = npu.transpose %g order [0, 2, 1] : (tensor<9x2x2x!q>) -> tensor<9x2x2x!q>
  %y = npu.reshape %t : (tensor<9x2x2x!q>) -> tensor<1x3x3x4x!q>
  func.return %y : tensor<1x3x3x4x!q>
}
