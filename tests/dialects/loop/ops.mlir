// RUN: %roundtrip | filecheck "%s"

// CHECK: loop.kernel @k schedule<steps = [<do = split, loop = x, inner = i, by = 2, clip = true>]> {
// CHECK-NEXT: loop.scalar <name = n, low = 1, high = 10>
// CHECK-NEXT: loop.array <name = a, type = f32, shape = [4, 10], place = input, ring = [2, 10], wraps = [0]>
// CHECK-NEXT: loop.array <name = b, type = i8, shape = [10], place = output>
// CHECK-NEXT: loop.array <name = t, type = i8, shape = [2], place = table> = dense<[1, -2]> : tensor<2xi8>
// CHECK-NEXT: loop.for cores "x" in <"n"> {
// CHECK-NEXT: loop.if <"0 <= x - 1 and x % 2 == 0"> {
// CHECK-NEXT: loop.store <"b[x]"> = <"i32(max(padded(a[3, x - 1], -1e999) * (0.1 + 1e-07), 2.0))">
// CHECK-NEXT: } else {
// CHECK-NEXT: loop.store <"b[x]"> = <"((t[x % 2] - (t[0] + 3)) >> 1) & 7">
// CHECK-NEXT: }
// CHECK-NEXT: }
// CHECK-NEXT: }
loop.kernel @k schedule<steps = [<do = split, loop = x, inner = i, by = 2, clip = true>]> {
  loop.scalar <name = n, low = 1, high = 10>
  loop.array <name = a, type = f32, shape = [4, 10], place = input, ring = [2, 10], wraps = [0]>
  loop.array <name = b, type = i8, shape = [10], place = output>
  loop.array <name = t, type = i8, shape = [2], place = table> = dense<[1, -2]> : tensor<2xi8>
  loop.for cores "x" in <"n"> {
    loop.if <"0 <= x - 1 and x % 2 == 0"> {
      loop.store <"b[x]"> = <"i32(max(padded(a[3, x - 1], -1e999) * (0.1 + 1e-07), 2.0))">
    } else {
      loop.store <"b[x]"> = <"((t[x % 2] - (t[0] + 3)) >> 1) & 7">
    }
  }
}

// CHECK: loop.call @k(%x, %x) [3]
func.func @main() {
  %x = mem.alloc : !mem.buffer<tensor<10xi8>>
  loop.call @k(%x, %x) [3] : !mem.buffer<tensor<10xi8>>, !mem.buffer<tensor<10xi8>>
  func.return
}
