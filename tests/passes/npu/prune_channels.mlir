// RUN: rabbet-opt "%s" -p trim-windows,prune-channels | filecheck "%s"

!q = !npu.q<i8, 1.0, 0>

// Channel 1 is always 7, which adds 7 * 5 to the next bias. Nothing reads channel 2.
// CHECK-LABEL: @folds_a_constant_and_drops_an_unread_channel
// CHECK:         npu.const dense<{{\[\[}}1, 2]]>
// CHECK:         npu.fully_connected {{.*}} -> tensor<1x1x!npu.q
// CHECK:         npu.const dense<4> : tensor<1x1xi8>
// CHECK-NEXT:    npu.const dense<135> : tensor<1xi32>
func.func @folds_a_constant_and_drops_an_unread_channel(%x: tensor<1x2x!q>) -> tensor<1x1x!q> {
  %w = npu.const dense<[[1, 2], [0, 0], [3, 3]]> : tensor<3x2xi8> -> tensor<3x2xi8>
  %b = npu.const dense<[0, 7, 0]> : tensor<3xi32> -> tensor<3xi32>
  %h = npu.fully_connected %x, %w, %b : (tensor<1x2x!q>, tensor<3x2xi8>, tensor<3xi32>) -> tensor<1x3x!q>
  %v = npu.const dense<[[4, 5, 0]]> : tensor<1x3xi8> -> tensor<1x3xi8>
  %c = npu.const dense<100> : tensor<1xi32> -> tensor<1xi32>
  %y = npu.fully_connected %h, %v, %c : (tensor<1x3x!q>, tensor<1x3xi8>, tensor<1xi32>) -> tensor<1x1x!q>
  func.return %y : tensor<1x1x!q>
}

// CHECK-LABEL: @keeps_what_the_caller_sees
// CHECK:         npu.fully_connected {{.*}} -> tensor<1x3x!npu.q
func.func @keeps_what_the_caller_sees(%x: tensor<1x2x!q>) -> tensor<1x3x!q> {
  %w = npu.const dense<0> : tensor<3x2xi8> -> tensor<3x2xi8>
  %b = npu.const dense<7> : tensor<3xi32> -> tensor<3xi32>
  %y = npu.fully_connected %x, %w, %b : (tensor<1x2x!q>, tensor<3x2xi8>, tensor<3xi32>) -> tensor<1x3x!q>
  func.return %y : tensor<1x3x!q>
}

// CHECK-LABEL: @trims_taps_that_meet_only_padding
// CHECK:         npu.depthwise {{.*}} window<size = [5, 7]{{.*}}, pad = [2, 3, 2, 3]>
func.func @trims_taps_that_meet_only_padding(%x: tensor<1x3x4x2x!q>) -> tensor<1x3x4x2x!q> {
  %w = npu.const dense<1> : tensor<1x7x7x2xi8> -> tensor<1x7x7x2xi8>
  %b = npu.const dense<0> : tensor<2xi32> -> tensor<2xi32>
  %y = npu.depthwise %x, %w, %b window <size = [7, 7], pad = [3, 3, 3, 3]>
    : (tensor<1x3x4x2x!q>, tensor<1x7x7x2xi8>, tensor<2xi32>) -> tensor<1x3x4x2x!q>
  func.return %y : tensor<1x3x4x2x!q>
}

// The first tap meets only padding, but without it the last window would be nothing but padding.
// CHECK-LABEL: @keeps_the_window_wider_than_its_padding
// CHECK:         npu.depthwise {{.*}} window<size = [2, 1]
func.func @keeps_the_window_wider_than_its_padding(%x: tensor<1x1x4x2x!q>) -> tensor<1x2x4x2x!q> {
  %w = npu.const dense<1> : tensor<1x2x1x2xi8> -> tensor<1x2x1x2xi8>
  %b = npu.const dense<0> : tensor<2xi32> -> tensor<2xi32>
  %y = npu.depthwise %x, %w, %b window <size = [2, 1], dilation = [2, 1], pad = [2, 0, 1, 0]>
    : (tensor<1x1x4x2x!q>, tensor<1x2x1x2xi8>, tensor<2xi32>) -> tensor<1x2x4x2x!q>
  func.return %y : tensor<1x2x4x2x!q>
}
