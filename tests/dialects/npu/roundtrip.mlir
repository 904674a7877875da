// RUN: %roundtrip | filecheck "%s"

!q = !npu.q<i8, 0.5, -3>

// CHECK-LABEL: @weighted
func.func @weighted(%x: tensor<1x4x4x2x!q>) {
  // CHECK-NEXT: %w = npu.const dense<{{.*}}> : tensor<2x1x1x2xi8> -> tensor<2x1x1x2x!npu.q<i8, [0.1, 1.0e-05], 0, axis 0>>
  %w = npu.const dense<[[[[1, 2]]], [[[3, -4]]]]> : tensor<2x1x1x2xi8> -> tensor<2x1x1x2x!npu.q<i8, [0.1, 1.0e-05], 0, axis 0>>
  %b = npu.const dense<[5, -6]> : tensor<2xi32> -> tensor<2xi32>
  %d = npu.const dense<1> : tensor<1x3x3x2xi8> -> tensor<1x3x3x2xi8>
  %m = npu.const dense<1> : tensor<2x2xi8> -> tensor<2x2xi8>
  // CHECK: npu.conv %x, %w, %b window<stride = [2, 1]> output<min = -3> :
  %conv = npu.conv %x, %w, %b window<stride = [2, 1]> output<min = -3> : (tensor<1x4x4x2x!q>, tensor<2x1x1x2x!npu.q<i8, [0.1, 1.0e-05], 0, axis 0>>, tensor<2xi32>) -> tensor<1x2x4x2x!q>
  // CHECK-NEXT: npu.transposed_conv %x, %w, %b window<stride = [2, 2], pad = [0, 0, -1, -1]> :
  %up = npu.transposed_conv %x, %w, %b window<stride = [2, 2], pad = [0, 0, -1, -1]> : (tensor<1x4x4x2x!q>, tensor<2x1x1x2x!npu.q<i8, [0.1, 1.0e-05], 0, axis 0>>, tensor<2xi32>) -> tensor<1x8x8x2x!q>
  // CHECK-NEXT: npu.depthwise %x, %d, %b window<size = [3, 3]> output<rounding = natural, multipliers = [3, 5], shifts = [1, 2]> :
  %depthwise = npu.depthwise %x, %d, %b window<size = [3, 3]> output<rounding = natural, multipliers = [3, 5], shifts = [1, 2]> : (tensor<1x4x4x2x!q>, tensor<1x3x3x2xi8>, tensor<2xi32>) -> tensor<1x2x2x2xi32>
  // CHECK-NEXT: npu.fully_connected %x, %m, %b :
  %dense = npu.fully_connected %x, %m, %b : (tensor<1x4x4x2x!q>, tensor<2x2xi8>, tensor<2xi32>) -> tensor<1x4x4x2x!q>
  // CHECK-NEXT: npu.matmul %m, %m :
  %product = npu.matmul %m, %m : (tensor<2x2xi8>, tensor<2x2xi8>) -> tensor<2x2xi32>
  // CHECK-NEXT: npu.max_pool %x window<size = [2, 2], stride = [2, 2]> :
  %max = npu.max_pool %x window<size = [2, 2], stride = [2, 2]> : (tensor<1x4x4x2x!q>) -> tensor<1x2x2x2x!q>
  // CHECK-NEXT: npu.avg_pool %x window<size = [3, 3], pad = [1, 1, 1, 1]> :
  %average = npu.avg_pool %x window<size = [3, 3], pad = [1, 1, 1, 1]> : (tensor<1x4x4x2x!q>) -> tensor<1x4x4x2x!q>
  func.return
}

// CHECK-LABEL: @elementwise
func.func @elementwise(%x: tensor<2x3xf32>, %y: tensor<1x3xf32>) {
  // CHECK-NEXT: npu.add %x, %y output<min = 0.0, max = 6.0> :
  // CHECK-NEXT: npu.sub %x, %y :
  // CHECK-NEXT: npu.mul %x, %y :
  // CHECK-NEXT: npu.minimum %x, %y :
  // CHECK-NEXT: npu.maximum %x, %y :
  // CHECK-NEXT: npu.squared_difference %x, %y :
  // CHECK-NEXT: npu.prelu %x, %y :
  // CHECK-NEXT: npu.convert %x : (tensor<2x3xf32>) -> tensor<2x3x!npu.q<ui8, 0.25, 128>>
  // CHECK-NEXT: npu.activate %x <curve = leaky_relu, alpha = 0.125> :
  %0 = npu.add %x, %y output<min = 0.0, max = 6.0> : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
  %1 = npu.sub %x, %y : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
  %2 = npu.mul %x, %y : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
  %3 = npu.minimum %x, %y : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
  %4 = npu.maximum %x, %y : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
  %5 = npu.squared_difference %x, %y : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
  %6 = npu.prelu %x, %y : (tensor<2x3xf32>, tensor<1x3xf32>) -> tensor<2x3xf32>
  %7 = npu.convert %x : (tensor<2x3xf32>) -> tensor<2x3x!npu.q<ui8, 0.25, 128>>
  %8 = npu.activate %x <curve = leaky_relu, alpha = 0.125> : (tensor<2x3xf32>) -> tensor<2x3xf32>
  func.return
}

// CHECK-LABEL: @reductions
func.func @reductions(%x: tensor<2x3x!q>) {
  // CHECK-NEXT: npu.mean %x over [0, 1] :
  // CHECK-NEXT: npu.sum %x over [1] :
  // CHECK-NEXT: npu.reduce_max %x over [0] :
  // CHECK-NEXT: npu.reduce_min %x over [0] :
  // CHECK-NEXT: npu.arg_max %x over [1] :
  // CHECK-NEXT: npu.softmax %x beta 5.000000e-01 : f32 :
  %0 = npu.mean %x over [0, 1] : (tensor<2x3x!q>) -> tensor<1x1x!q>
  %1 = npu.sum %x over [1] : (tensor<2x3x!q>) -> tensor<2x1xi32>
  %2 = npu.reduce_max %x over [0] : (tensor<2x3x!q>) -> tensor<1x3x!q>
  %3 = npu.reduce_min %x over [0] : (tensor<2x3x!q>) -> tensor<1x3x!q>
  %4 = npu.arg_max %x over [1] : (tensor<2x3x!q>) -> tensor<2x1xi32>
  %5 = npu.softmax %x beta 0.5 : f32 : (tensor<2x3x!q>) -> tensor<2x3xf32>
  func.return
}

// CHECK-LABEL: @movement
func.func @movement(%x: tensor<1x2x3x4xi8>) {
  // CHECK-NEXT: npu.reshape %x : (tensor<1x2x3x4xi8>) -> tensor<24xi8>
  // CHECK-NEXT: npu.transpose %x order [0, 3, 1, 2] :
  // CHECK-NEXT: npu.slice %x start [0, 1, 0, 1] step [1, -1, 1, 2] :
  // CHECK-NEXT: npu.pad %x before [0, 1, 0, 0] :
  // CHECK-NEXT: npu.concat %x, %x axis 2 :
  // CHECK-NEXT: npu.depth_to_space %x block [2, 1] :
  // CHECK-NEXT: npu.resize %x <sampling = bilinear, align_corners = true> :
  // CHECK-NEXT: npu.opaque(%x)<builtin = CUSTOM, custom_code = "my-op", custom_options = "00ff"> writes [tensor<2xf32>, tensor<1x3xf32>] :
  %0 = npu.reshape %x : (tensor<1x2x3x4xi8>) -> tensor<24xi8>
  %1 = npu.transpose %x order [0, 3, 1, 2] : (tensor<1x2x3x4xi8>) -> tensor<1x4x2x3xi8>
  %2 = npu.slice %x start [0, 1, 0, 1] step [1, -1, 1, 2] : (tensor<1x2x3x4xi8>) -> tensor<1x2x3x2xi8>
  %3 = npu.pad %x before [0, 1, 0, 0] : (tensor<1x2x3x4xi8>) -> tensor<1x3x5x4xi8>
  %4 = npu.concat %x, %x axis 2 : (tensor<1x2x3x4xi8>, tensor<1x2x3x4xi8>) -> tensor<1x2x6x4xi8>
  %5 = npu.depth_to_space %x block [2, 1] : (tensor<1x2x3x4xi8>) -> tensor<1x4x3x2xi8>
  %6 = npu.resize %x <sampling = bilinear, align_corners = true> : (tensor<1x2x3x4xi8>) -> tensor<1x3x5x4xi8>
  %7 = npu.opaque(%x) <builtin = CUSTOM, custom_code = "my-op", custom_options = "00ff"> writes [tensor<2xf32>, tensor<1x3xf32>] : (tensor<1x2x3x4xi8>) -> tensor<5xf32>
  func.return
}
