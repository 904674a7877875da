// RUN: rabbet-opt "%s" -p absorb-shuffles | filecheck "%s"

!q = !npu.q<i8, 0.5, 3>

// CHECK-LABEL: @absorbed(
// CHECK-NOT:   npu.transpose
// CHECK:       npu.const dense<{{.*}}1, 3, 2, 4{{.*}}>
// CHECK-NEXT:  npu.conv %0,
func.func @absorbed(%0: tensor<1x2x2x4x!q>) -> tensor<1x2x2x1x!q> {
  %1 = npu.reshape %0 : (tensor<1x2x2x4x!q>) -> tensor<4x2x2x!q>
  %2 = npu.transpose %1 order [0, 2, 1] : (tensor<4x2x2x!q>) -> tensor<4x2x2x!q>
  %3 = npu.reshape %2 : (tensor<4x2x2x!q>) -> tensor<1x2x2x4x!q>
  %4 = npu.const dense<[[[[1, 2, 3, 4]]]]> : tensor<1x1x1x4xi8> -> tensor<1x1x1x4xi8>
  %5 = npu.const dense<0> : tensor<1xi32> -> tensor<1xi32>
  %6 = npu.conv %3, %4, %5 window<size = [1, 1]> : (tensor<1x2x2x4x!q>, tensor<1x1x1x4xi8>, tensor<1xi32>) -> tensor<1x2x2x1x!q>
  func.return %6 : tensor<1x2x2x1x!q>
}

// CHECK-LABEL: @moves_pixels(
// CHECK:       npu.transpose
func.func @moves_pixels(%0: tensor<1x2x2x4x!q>) -> tensor<1x2x2x1x!q> {
  %1 = npu.reshape %0 : (tensor<1x2x2x4x!q>) -> tensor<4x2x2x!q>
  %2 = npu.transpose %1 order [1, 0, 2] : (tensor<4x2x2x!q>) -> tensor<2x4x2x!q>
  %3 = npu.reshape %2 : (tensor<2x4x2x!q>) -> tensor<1x2x2x4x!q>
  %4 = npu.const dense<[[[[1, 2, 3, 4]]]]> : tensor<1x1x1x4xi8> -> tensor<1x1x1x4xi8>
  %5 = npu.const dense<0> : tensor<1xi32> -> tensor<1xi32>
  %6 = npu.conv %3, %4, %5 window<size = [1, 1]> : (tensor<1x2x2x4x!q>, tensor<1x1x1x4xi8>, tensor<1xi32>) -> tensor<1x2x2x1x!q>
  func.return %6 : tensor<1x2x2x1x!q>
}
