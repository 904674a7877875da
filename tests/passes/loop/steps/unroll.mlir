// RUN: rabbet-opt "%s" -p apply-loop-schedule --split-input-file --verify-diagnostics | filecheck "%s"

// The copies share one local array.
// CHECK: <name = sum, type = i32>
// CHECK-NEXT: <"sum[0]"> = <"0">
// CHECK-NEXT: "k" in <"8">
// CHECK-NEXT: <"sum[0] + a[0, k]">
// CHECK-NEXT: }
// CHECK-NEXT: <"b[0]"> = <"sum[0]">
// CHECK-NEXT: <"sum[0]"> = <"0">
// CHECK-NEXT: "k" in <"8">
// CHECK-NEXT: <"sum[0] + a[1, k]">
loop.kernel @k schedule<steps = [<do = unroll, loop = x>]> {
  loop.array <name = a, type = i8, shape = [3, 8], place = input>
  loop.array <name = b, type = i32, shape = [3], place = output>
  loop.for "x" in <"2"> {
    loop.array <name = sum, type = i32>
    loop.store <"sum[0]"> = <"0">
    loop.for "k" in <"8"> {
      loop.store <"sum[0]"> = <"sum[0] + a[x, k]">
    }
    loop.store <"b[x]"> = <"sum[0]">
  }
}

// -----

// CHECK: its count is no constant up to 256
loop.kernel @k schedule<steps = [<do = unroll, loop = x>]> {
  loop.scalar <name = n, low = 1, high = 10>
  loop.array <name = a, type = i8, shape = [10], place = input>
  loop.array <name = b, type = i8, shape = [10], place = output>
  loop.for "x" in <"n"> {
    loop.store <"b[x]"> = <"a[x]">
  }
}

// -----

// CHECK: it is bound to cores
loop.kernel @k schedule<steps = [<do = bind, loop = x>, <do = unroll, loop = x>]> {
  loop.array <name = a, type = i8, shape = [10], place = input>
  loop.array <name = b, type = i8, shape = [10], place = output>
  loop.for "x" in <"10"> {
    loop.store <"b[x]"> = <"a[x]">
  }
}
