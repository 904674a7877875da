// RUN: rabbet-opt "%s" --split-input-file -p 'recover-integers{input=uint8}' | filecheck "%s"

// CHECK-LABEL: @requantises_in_the_producer(%{{.*}}: tensor<1x2x!npu.q<ui8, 1.0, 0>>) -> tensor<1x2x!npu.q<i8, 1.0, 0>>
// CHECK-NOT:     f32
// CHECK:         %[[y:.*]] = npu.fully_connected {{.*}} multipliers = [3, 5], shifts = [4, 4], offsets = [7, -9]
// CHECK-NEXT:    func.return %[[y]]
func.func @requantises_in_the_producer(%x: tensor<1x2xf32>) -> tensor<1x2xf32> {
  %w = npu.const dense<[[1.0, -2.0], [3.0, 4.0]]> : tensor<2x2xf32> -> tensor<2x2xf32>
  %b = npu.const dense<[5.0, 6.0]> : tensor<2xf32> -> tensor<2xf32>
  %0 = npu.fully_connected %x, %w, %b : (tensor<1x2xf32>, tensor<2x2xf32>, tensor<2xf32>) -> tensor<1x2xf32>
  %1 = npu.convert %0 : (tensor<1x2xf32>) -> tensor<1x2xi32>
  %2 = npu.convert %1 output<rounding = natural, multipliers = [3, 5], shifts = [4, 4], offsets = [7, -9]> : (tensor<1x2xi32>) -> tensor<1x2x!npu.q<i8, 1.0, 0>>
  %3 = npu.convert %2 : (tensor<1x2x!npu.q<i8, 1.0, 0>>) -> tensor<1x2xf32>
  func.return %3 : tensor<1x2xf32>
}

// -----

// CHECK-LABEL: @widens_a_sum_and_leaves_a_fraction
// CHECK:         %[[sum:.*]] = npu.add {{.*}} -> tensor<4x!npu.q<i16, 1.0, 0>>
// CHECK-NEXT:    %[[real:.*]] = npu.convert %[[sum]] {{.*}} -> tensor<4xf32>
// CHECK:         npu.mul %[[real]], {{.*}} -> tensor<4xf32>
func.func @widens_a_sum_and_leaves_a_fraction(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = npu.add %x, %x : (tensor<4xf32>, tensor<4xf32>) -> tensor<4xf32>
  %half = npu.const dense<0.5> : tensor<1xf32> -> tensor<1xf32>
  %1 = npu.mul %0, %half : (tensor<4xf32>, tensor<1xf32>) -> tensor<4xf32>
  func.return %1 : tensor<4xf32>
}
