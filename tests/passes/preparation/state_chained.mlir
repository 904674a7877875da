// RUN: rabbet-opt "%s" -p 'carry-state{inputs=input1,input2 outputs=output1,output2}' | filecheck "%s"

// A delay line: the input becomes the first state, and that becomes the second.
// CHECK:      @main(%x: {{.*}}, %first: {{.*}}, %second: {{.*}}) ->
// CHECK-NEXT:   %y = npu.add %x, %second
// CHECK-NEXT:   func.return %y, %x, %first :
func.func @main(%x: tensor<4xi8>, %first: tensor<4xi8>, %second: tensor<4xi8>) -> (tensor<4xi8>, tensor<4xi8>, tensor<4xi8>) {
  %y = npu.add %x, %second : (tensor<4xi8>, tensor<4xi8>) -> tensor<4xi8>
  func.return %y, %x, %first : tensor<4xi8>, tensor<4xi8>, tensor<4xi8>
}
