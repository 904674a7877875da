// RUN: rabbet-opt "%s" -p apply-banking | filecheck "%s"

!two_copies = !mem.banked<memref<8xi8>, <copies = [<kind = xor, masks = [1]>, <kind = table, period = [2], banks = [1, 0]>]>>

func.func @shift(%m: memref<8xi8>) {
  %banks = mem.bank %m : memref<8xi8> to !two_copies
  affine.for %i = 0 to 6 {
    %next = affine.apply affine_map<(i) -> (i + 1)>(%i)
    // CHECK:      %bank, %offset = mem.locate %banks[%next] in [0, 1] :
    // CHECK-NEXT: %a = mem.read %banks[%bank][%offset] {mem.group = 0 : i64}
    %a = memref.load %m[%next] {mem.group = 0, mem.copy = array<i64: 0, 1>} : memref<8xi8>
    // CHECK-NEXT: %bank_1, %offset_1 = mem.locate %banks[%i] in [0] :
    // CHECK-NEXT: %bank_2, %offset_2 = mem.locate %banks[%i] in [1] :
    // CHECK-NEXT: mem.write %a, %banks[%bank_1, %bank_2][%offset_1, %offset_2] {mem.group = 1 : i64}
    memref.store %a, %m[%i] {mem.group = 1} : memref<8xi8>
  } {mem.unroll = 2}
  // CHECK:      mem.unbank %banks
  // CHECK-NEXT: func.return
  func.return
}
