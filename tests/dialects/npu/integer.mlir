// RUN: %roundtrip | filecheck "%s"

func.func @main(%x: tensor<2x3xi32>, %codes: tensor<2xi8>, %table: tensor<256xi32>, %last: tensor<1xi8>) {
  // CHECK:      npu.leading_zeros %x : (tensor<2x3xi32>) -> tensor<2x3xi32>
  // CHECK-NEXT: npu.shift_left %x, %zeros : (tensor<2x3xi32>, tensor<2x3xi32>) -> tensor<2x3xi32>
  // CHECK-NEXT: npu.shift_right %x, %zeros : ({{.*}}) -> tensor<2x3x!npu.q<i8, 0.5, -128>>
  // CHECK-NEXT: npu.lookup %codes, %table : (tensor<2xi8>, tensor<256xi32>) -> tensor<2xi32>
  // CHECK-NEXT: npu.interleave %codes, %last axis 0 : (tensor<2xi8>, tensor<1xi8>) -> tensor<3xi8>
  // CHECK-NEXT: npu.retype %codes : (tensor<2xi8>) -> tensor<2x!npu.q<i8, 0.5, 3>>
  // CHECK-NEXT: npu.zero_extend %x : (tensor<2x3xi32>) -> tensor<2x3xi64>
  %zeros = npu.leading_zeros %x : (tensor<2x3xi32>) -> tensor<2x3xi32>
  %0 = npu.shift_left %x, %zeros : (tensor<2x3xi32>, tensor<2x3xi32>) -> tensor<2x3xi32>
  %1 = npu.shift_right %x, %zeros : (tensor<2x3xi32>, tensor<2x3xi32>) -> tensor<2x3x!npu.q<i8, 0.5, -128>>
  %2 = npu.lookup %codes, %table : (tensor<2xi8>, tensor<256xi32>) -> tensor<2xi32>
  %3 = npu.interleave %codes, %last axis 0 : (tensor<2xi8>, tensor<1xi8>) -> tensor<3xi8>
  %4 = npu.retype %codes : (tensor<2xi8>) -> tensor<2x!npu.q<i8, 0.5, 3>>
  %5 = npu.zero_extend %x : (tensor<2x3xi32>) -> tensor<2x3xi64>
  func.return
}
