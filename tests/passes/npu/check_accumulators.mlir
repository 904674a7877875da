// RUN: rabbet-opt "%s" -p check-accumulators --split-input-file --verify-diagnostics | filecheck "%s"

// The bias and 2 * 127 * 100 make the largest int32.
// CHECK: func.func @full
!x = tensor<1x1x1x2x!npu.q<i8, 1.0, 0>>
!w = tensor<1x1x1x2x!npu.q<i8, 1.0, 0>>
!y = tensor<1x1x1x1x!npu.q<i8, 1.0e8, 0>>
func.func @full(%x: !x) -> !y {
  %w = npu.const dense<100> : tensor<1x1x1x2xi8> -> !w
  %b = npu.const dense<2147458247> : tensor<1xi32> -> tensor<1xi32>
  %y = npu.conv %x, %w, %b window<> : (!x, !w, tensor<1xi32>) -> !y loc("full")
  func.return %y : !y
}

// -----

// One more would wrap around.
// CHECK: layer 'over': the sum for channel 0 could reach 2,147,483,648
!x = tensor<1x1x1x2x!npu.q<i8, 1.0, 0>>
!w = tensor<1x1x1x2x!npu.q<i8, 1.0, 0>>
!y = tensor<1x1x1x1x!npu.q<i8, 1.0e8, 0>>
func.func @over(%x: !x) -> !y {
  %w = npu.const dense<100> : tensor<1x1x1x2xi8> -> !w
  %b = npu.const dense<2147458248> : tensor<1xi32> -> tensor<1xi32>
  %y = npu.conv %x, %w, %b window<> : (!x, !w, tensor<1xi32>) -> !y loc("over")
  func.return %y : !y
}

// -----

// A small sum overflows too, once it is shifted for so fine a result.
// CHECK: layer 'fine': its scales would multiply a sum by 65,536 or more
!x = tensor<1x1x1x2x!npu.q<i8, 1.0, 0>>
!w = tensor<1x1x1x2x!npu.q<i8, 1.0, 0>>
!y = tensor<1x1x1x1x!npu.q<i8, 1.0e-5, 0>>
func.func @fine(%x: !x) -> !y {
  %w = npu.const dense<100> : tensor<1x1x1x2xi8> -> !w
  %b = npu.const dense<0> : tensor<1xi32> -> tensor<1xi32>
  %y = npu.conv %x, %w, %b window<> : (!x, !w, tensor<1xi32>) -> !y loc("fine")
  func.return %y : !y
}
