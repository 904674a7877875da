// RUN: %roundtrip | filecheck "%s"

!banked = !mem.banked<memref<4x8xi8>, <read_ports = 2, depth = 2, copies = [<kind = xor, masks = [9]>, <kind = mod, terms = [<alpha = [1, 1], block = 2, mod = 3>]>]>>

// CHECK: shram = #mem.partition<banks = 16, shares = [<user = input, start = 2, stop = 6, needs = 4>]>
func.func @all(%m: memref<4x8xi8>) attributes {shram = #mem.partition<banks = 16, shares = [<user = input, start = 2, stop = 6, needs = 4>]>} {
  // CHECK-NEXT: %banks = mem.bank %m : memref<4x8xi8> to !mem.banked<memref<4x8xi8>, <read_ports = 2, depth = 2, copies = [<kind = xor, masks = [9]>, <kind = mod, terms = [<alpha = [1, 1], block = 2, mod = 3>]>]>>
  %banks = mem.bank %m : memref<4x8xi8> to !banked
  %i = arith.constant 1 : index
  // CHECK:      %b, %o = mem.locate %banks[%i, %i] in [0] : !mem.banked
  %b, %o = mem.locate %banks[%i, %i] in [0] : !banked
  %c, %p = mem.locate %banks[%i, %i] in [1] : !banked
  // CHECK:      %v = mem.read %banks[%c][%p] : !mem.banked<{{.*}}> -> i8
  %v = mem.read %banks[%c][%p] : !banked -> i8
  // CHECK-NEXT: mem.write %v, %banks[%b, %c][%o, %p] : i8, !mem.banked
  mem.write %v, %banks[%b, %c][%o, %p] : i8, !banked
  // CHECK-NEXT: mem.unbank %banks : !mem.banked
  mem.unbank %banks : !banked
  func.return
}
