// RUN: rabbet-opt "%s" --split-input-file --verify-diagnostics --parsing-diagnostics | filecheck "%s"

// CHECK: in copy 0, the read of %a (group 0, access 0) at [0] and the read of %b (group 0, access 1) at [2] collide in bank 0, which has 1 read port, when i = 0
!t = !mem.banked<memref<8xi8>, <copies = [<kind = xor, masks = [1]>]>>
func.func @f(%m: memref<8xi8>, %v: i8) {
  %banks = mem.bank %m : memref<8xi8> to !t
  affine.for %i = 0 to 6 {
    %a = affine.load %m[%i] : memref<8xi8>
    %b = affine.load %m[%i + 2] : memref<8xi8>
  }
  func.return
}

// -----

// CHECK: in copy 1, the write of %v (group 0, access 0, lane 0 of i) at [4] and the write of %v (group 0, access 0, lane 1 of i) at [5] collide in bank 0, which has 1 write port, when i = 4
!t = !mem.banked<memref<8xi8>, <copies = [<kind = xor, masks = [1]>, <kind = table, period = [6], banks = [0, 1, 0, 1, 0, 0]>]>>
func.func @f(%m: memref<8xi8>, %v: i8) {
  %banks = mem.bank %m : memref<8xi8> to !t
  affine.for %i = 0 to 8 {
    affine.store %v, %m[%i] : memref<8xi8>
  } {mem.unroll = 2}
  func.return
}

// -----

// CHECK: the read of %a {{.*}} and the read of %a {{.*}} collide in bank
!t = !mem.banked<memref<8xi8>, <copies = [<kind = xor, masks = [1]>]>>
func.func @f(%m: memref<8xi8>, %v: i8) {
  %banks = mem.bank %m : memref<8xi8> to !t
  affine.for %i = 0 to 8 {
    %b, %o = mem.locate %banks[%i] in [0] : !t
    %a = mem.read %banks[%b][%o] : !t -> i8
  } {mem.unroll = 3}
  func.return
}

// -----

// CHECK: the read of %a (group 0, access 0) is wired to 0 copies
!t = !mem.banked<memref<8xi8>, <copies = [<kind = xor, masks = [1]>]>>
func.func @f(%m: memref<8xi8>, %v: i8) {
  %banks = mem.bank %m : memref<8xi8> to !t
  %i = arith.constant 0 : index
  %a = memref.load %m[%i] {mem.copy = array<i64: 1>} : memref<8xi8>
  func.return
}

// -----

// CHECK: the read of %a (group 0, access 0, lane 2 of i) is wired to no copy
!t = !mem.banked<memref<8xi8>, <copies = [<kind = xor, masks = [1]>, <kind = xor, masks = [1]>]>>
func.func @f(%m: memref<8xi8>, %v: i8) {
  %banks = mem.bank %m : memref<8xi8> to !t
  affine.for %i = 0 to 3 {
    %a = memref.load %m[%i] {mem.copy = array<i64: 0, 1>} : memref<8xi8>
  } {mem.unroll}
  func.return
}

// -----

// CHECK: mem.copy is an array<i64: ...>
!t = !mem.banked<memref<8xi8>, <copies = [<kind = xor, masks = [1]>]>>
func.func @f(%m: memref<8xi8>, %v: i8) {
  %banks = mem.bank %m : memref<8xi8> to !t
  %i = arith.constant 0 : index
  %a = memref.load %m[%i] {mem.copy = 1} : memref<8xi8>
  func.return
}

// -----

// CHECK: mem.group is a number from 0
!t = !mem.banked<memref<8xi8>, <copies = [<kind = xor, masks = [1]>]>>
func.func @f(%m: memref<8xi8>, %v: i8) {
  %banks = mem.bank %m : memref<8xi8> to !t
  %i = arith.constant 0 : index
  %a = memref.load %m[%i] {mem.group = -1} : memref<8xi8>
  func.return
}

// -----

// CHECK: the banks hold the words of the memref
!t = !mem.banked<memref<4xi8>, <copies = [<kind = xor, masks = [1]>]>>
func.func @f(%m: memref<8xi8>, %v: i8) {
  %banks = mem.bank %m : memref<8xi8> to !t
  func.return
}

// -----

// CHECK: a memref is banked once, where it is made
!t = !mem.banked<memref<8xi8>, <copies = [<kind = xor, masks = [1]>]>>
func.func @f(%m: memref<8xi8>, %v: i8) {
  %banks = mem.bank %m : memref<8xi8> to !t
  %again = mem.bank %m : memref<8xi8> to !t
  func.return
}

// -----

// CHECK: either every access goes through the banks, or none does yet
!t = !mem.banked<memref<8xi8>, <copies = [<kind = xor, masks = [1]>]>>
func.func @f(%m: memref<8xi8>, %v: i8) {
  %banks = mem.bank %m : memref<8xi8> to !t
  %i = arith.constant 0 : index
  %b, %o = mem.locate %banks[%i] in [0] : !t
  %a = mem.read %banks[%b][%o] : !t -> i8
  memref.store %a, %m[%i] : memref<8xi8>
  func.return
}

// -----

// CHECK: the memory comes from a mem.bank
!t = !mem.banked<memref<8xi8>, <copies = [<kind = xor, masks = [1]>]>>
func.func @f(%banks: !t) {
  %i = arith.constant 0 : index
  %b, %o = mem.locate %banks[%i] in [0] : !t
  func.return
}

// -----

// CHECK: there is one index for each axis
!t = !mem.banked<memref<8xi8>, <copies = [<kind = xor, masks = [1]>]>>
func.func @f(%m: memref<8xi8>, %v: i8) {
  %banks = mem.bank %m : memref<8xi8> to !t
  %i = arith.constant 0 : index
  %b, %o = mem.locate %banks[%i, %i] in [0] : !t
  func.return
}

// -----

// CHECK: the memory does not have the copies [1]
!t = !mem.banked<memref<8xi8>, <copies = [<kind = xor, masks = [1]>]>>
func.func @f(%m: memref<8xi8>, %v: i8) {
  %banks = mem.bank %m : memref<8xi8> to !t
  %i = arith.constant 0 : index
  %b, %o = mem.locate %banks[%i] in [1] : !t
  func.return
}

// -----

// CHECK: a bank and its offset come from one mem.locate on the same memory
!t = !mem.banked<memref<8xi8>, <copies = [<kind = xor, masks = [1]>]>>
func.func @f(%m: memref<8xi8>, %v: i8) {
  %banks = mem.bank %m : memref<8xi8> to !t
  %i = arith.constant 0 : index
  %b, %o = mem.locate %banks[%i] in [0] : !t
  %a = mem.read %banks[%i][%o] : !t -> i8
  func.return
}

// -----

// CHECK: the memory holds i8
!t = !mem.banked<memref<8xi8>, <copies = [<kind = xor, masks = [1]>]>>
func.func @f(%m: memref<8xi8>, %v: i8) {
  %banks = mem.bank %m : memref<8xi8> to !t
  %i = arith.constant 0 : index
  %b, %o = mem.locate %banks[%i] in [0] : !t
  %a = mem.read %banks[%b][%o] : !t -> i16
  func.return
}

// -----

// CHECK: the memory holds i8
!t = !mem.banked<memref<8xi8>, <copies = [<kind = xor, masks = [1]>]>>
func.func @f(%m: memref<8xi8>, %v: i8) {
  %banks = mem.bank %m : memref<8xi8> to !t
  %i = arith.constant 0 : index
  %b, %o = mem.locate %banks[%i] in [0] : !t
  mem.write %i, %banks[%b][%o] : index, !t
  func.return
}

// -----

// CHECK: a write goes to the same word of every copy, in order
!t = !mem.banked<memref<8xi8>, <copies = [<kind = xor, masks = [1]>, <kind = xor, masks = [1]>]>>
func.func @f(%m: memref<8xi8>, %v: i8) {
  %banks = mem.bank %m : memref<8xi8> to !t
  %i = arith.constant 0 : index
  %b, %o = mem.locate %banks[%i] in [0] : !t
  mem.write %v, %banks[%b][%o] : i8, !t
  func.return
}

// -----

// CHECK: the read of %a (group 0, access 0) does not have one index for each axis
!t = !mem.banked<memref<8xi8>, <copies = [<kind = xor, masks = [1]>]>>
func.func @f(%m: memref<8xi8>, %v: i8) {
  %banks = mem.bank %m : memref<8xi8> to !t
  %i = arith.constant 0 : index
  %a = affine.load %m[%i, %i] : memref<8xi8>
  func.return
}

// -----

// CHECK: a memory has at least one copy
func.func private @f(!mem.banked<memref<8xi8>, <copies = []>>)

// -----

// CHECK: the scheme of copy 0 does not suit the shape [8]
func.func private @f(!mem.banked<memref<8xi8>, <copies = [<kind = table, period = [3], banks = [0, 1]>]>>)

// -----

// CHECK: copy 0 has 2 banks, and the limit is 1
func.func private @f(!mem.banked<memref<8xi8>, <max_banks = 1, copies = [<kind = xor, masks = [1]>]>>)

// -----

// CHECK: a scheme is `fixed` exactly when its RAM is
func.func private @f(!mem.banked<memref<8xi8>, <fixed = <banks = 4, word_bytes = 4>, copies = [<kind = xor, masks = [1]>]>>)

// -----

// CHECK: elements of 32 bits overlap at strides [1]
func.func private @f(!mem.banked<memref<8xi32>, <fixed = <banks = 4, word_bytes = 4>, copies = [<kind = fixed, chip = <banks = 4, word_bytes = 4>, strides = [1]>]>>)

// -----

// CHECK: the input (banks 2 up to 18) must lie within the 16 banks
func.func private @f() attributes {shram = #mem.partition<banks = 16, shares = [<user = input, start = 2, stop = 18, needs = 4>]>}

// -----

// CHECK: the input (banks 2 up to 4) must have at least 4 banks
func.func private @f() attributes {shram = #mem.partition<banks = 16, shares = [<user = input, start = 2, stop = 4, needs = 4>]>}

// -----

// CHECK: the input (banks 2 up to 8) and the sums (banks 6 up to 14) collide in bank 6
func.func private @f() attributes {shram = #mem.partition<banks = 16, shares = [<user = input, start = 2, stop = 8, needs = 4>, <user = sums, start = 6, stop = 14, needs = 8>]>}
