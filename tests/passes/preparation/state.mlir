// RUN: rabbet-opt "%s" -p 'carry-state{inputs=input0 outputs=output0},quantize-state' | filecheck "%s"

// The state moves behind the other input, and is kept in the type that its reader wants.
// CHECK:      @main(%x: {{.*}}, %[[S:.*]]: tensor<2x!npu.q<i8, 0.5, 0>> {npu.port = #npu.port<name = input0, state = true>})
// CHECK-NEXT:   %sum = npu.add %[[S]], %x
// CHECK-NEXT:   %[[NEXT:.*]] = npu.convert %sum : {{.*}} -> tensor<2x!npu.q<i8, 0.5, 0>>
// CHECK-NEXT:   func.return %sum, %[[NEXT]]
!fine = tensor<2x!npu.q<i8, 0.5, 0>>
!coarse = tensor<2x!npu.q<i8, 1.0, 0>>
func.func @main(%total: tensor<2xf32>, %x: !fine) -> (tensor<2xf32>, !coarse) {
  %q = npu.convert %total : (tensor<2xf32>) -> !fine
  %sum = npu.add %q, %x : (!fine, !fine) -> !coarse
  %next = npu.convert %sum : (!coarse) -> tensor<2xf32>
  func.return %next, %sum : tensor<2xf32>, !coarse
}
