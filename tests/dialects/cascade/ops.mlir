// RUN: %roundtrip | filecheck "%s"

!t = tensor<1x8x8x32xi8>

// CHECK:      %y = cascade.group axis 1 reverse {
// CHECK-NEXT:   %p = cascade.layer(%x) plan<tile = [1, 2, 8, 16], block = [2, 8, 16], weights = copy, layout = nhcwb16> {
// CHECK:        %q = cascade.layer(%p) plan<tile = [1, 2, 8, 32]> {
// CHECK:        cascade.yield %q
// CHECK:      %z = cascade.layer(%y) cpu "a \22quoted\22 reason" {
func.func @main(%x: !t) -> !t {
  %y = cascade.group axis 1 reverse {
    %p = cascade.layer(%x) plan<tile = [1, 2, 8, 16], block = [2, 8, 16], weights = copy, layout = nhcwb16> {
    ^bb0(%a: !t):
      %r = npu.convert %a : (!t) -> !t
      cascade.yield %r : !t
    } : (!t) -> !t
    %q = cascade.layer(%p) plan<tile = [1, 2, 8, 32]> {
    ^bb0(%a: !t):
      %r = npu.convert %a : (!t) -> !t
      cascade.yield %r : !t
    } : (!t) -> !t
    cascade.yield %q : !t
  } : !t
  %z = cascade.layer(%y) cpu "a \22quoted\22 reason" {
  ^bb0(%a: !t):
    %r = npu.convert %a : (!t) -> !t
    cascade.yield %r : !t
  } : (!t) -> !t
  func.return %z : !t
}
