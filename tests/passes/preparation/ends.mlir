// RUN: rabbet-opt "%s" -p 'narrow-indices,nhwc-ends,solve-layout,retype-ends{input=int8 output=uint8}' | filecheck "%s"

// CHECK:      @main(%[[X:.*]]: tensor<1x4x4x2x!npu.q<i8, 0.5, 3>>) -> tensor<1x2x2x2x!npu.q<ui8, 0.5, 131>>
// CHECK-NEXT:   %p = npu.max_pool %[[X]]
// CHECK-NEXT:   %[[Y:.*]] = npu.convert %p
// CHECK-NEXT:   func.return %[[Y]]
!q = !npu.q<i8, 0.5, 3>
func.func @main(%x: tensor<1x2x4x4xf32>) -> tensor<1x2x2x2xf32> {
  %q = npu.convert %x : (tensor<1x2x4x4xf32>) -> tensor<1x2x4x4x!q>
  %t = npu.transpose %q order [0, 2, 3, 1] : (tensor<1x2x4x4x!q>) -> tensor<1x4x4x2x!q>
  %p = npu.max_pool %t window<size = [2, 2], stride = [2, 2]> : (tensor<1x4x4x2x!q>) -> tensor<1x2x2x2x!q>
  %u = npu.transpose %p order [0, 3, 1, 2] : (tensor<1x2x2x2x!q>) -> tensor<1x2x2x2x!q>
  %y = npu.convert %u : (tensor<1x2x2x2x!q>) -> tensor<1x2x2x2xf32>
  func.return %y : tensor<1x2x2x2xf32>
}

// CHECK-LABEL: @best
// CHECK-NEXT:    %[[I:.*]] = npu.arg_max {{.*}} -> tensor<1x1xi32>
// CHECK-NEXT:    npu.reshape %[[I]] : {{.*}} -> tensor<1xi32>
func.func @best(%x: tensor<1x5xi8>) -> tensor<1xi64> {
  %i = npu.arg_max %x over [1] : (tensor<1x5xi8>) -> tensor<1x1xi64>
  %y = npu.reshape %i : (tensor<1x1xi64>) -> tensor<1xi64>
  func.return %y : tensor<1xi64>
}
