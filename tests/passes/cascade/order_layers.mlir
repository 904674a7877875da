// RUN: rabbet-opt "%s" -p form-layers,order-layers | filecheck "%s"

// CHECK-LABEL: @finishes_one_branch_before_it_starts_the_next
// CHECK:         npu.add
// CHECK:         npu.max_pool
// CHECK:         npu.mul
// CHECK:         npu.avg_pool
// CHECK:         npu.sub
!large = tensor<1x8x8x4x!npu.q<i8, 1.0, 0>>
!small = tensor<1x1x1x4x!npu.q<i8, 1.0, 0>>
func.func @finishes_one_branch_before_it_starts_the_next(%x: !large) -> !small {
  %a1 = npu.add %x, %x : (!large, !large) -> !large
  %b1 = npu.mul %x, %x : (!large, !large) -> !large
  %a2 = npu.max_pool %a1 window <size = [8, 8]> : (!large) -> !small
  %b2 = npu.avg_pool %b1 window <size = [8, 8]> : (!large) -> !small
  %y = npu.sub %a2, %b2 : (!small, !small) -> !small
  func.return %y : !small
}
