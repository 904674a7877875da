// RUN: rabbet-opt "%s" -p apply-loop-schedule --split-input-file --verify-diagnostics | filecheck "%s"

// Contiguous arrays are walked with one index.
// CHECK: "y" in <"12">
// CHECK-NEXT: <"b[y]"> = <"a[y]">
loop.kernel @k schedule<steps = [<do = fuse, loop = y>]> {
  loop.array <name = a, type = i8, shape = [3, 4], place = input>
  loop.array <name = b, type = i8, shape = [3, 4], place = output>
  loop.for "y" in <"3"> {
    loop.for "x" in <"4"> {
      loop.store <"b[y, x]"> = <"a[y, x]">
    }
  }
}

// -----

// CHECK: "y" in <"12">
// CHECK-NEXT: <"b[y // 4, y % 4]"> = <"a[y % 4, y // 4]">
loop.kernel @k schedule<steps = [<do = fuse, loop = y>]> {
  loop.array <name = a, type = i8, shape = [4, 3], place = input>
  loop.array <name = b, type = i8, shape = [3, 4], place = output>
  loop.for "y" in <"3"> {
    loop.for "x" in <"4"> {
      loop.store <"b[y, x]"> = <"a[x, y]">
    }
  }
}

// -----

// A test for padding needs each index.
// CHECK: <"b[y // 4, y % 4]"> = <"padded(a[y // 4, y % 4 - 1], 0)">
loop.kernel @k schedule<steps = [<do = fuse, loop = y>]> {
  loop.array <name = a, type = i8, shape = [3, 4], place = input>
  loop.array <name = b, type = i8, shape = [3, 4], place = output>
  loop.for "y" in <"3"> {
    loop.for "x" in <"4"> {
      loop.store <"b[y, x]"> = <"padded(a[y, x - 1], 0)">
    }
  }
}

// -----

// CHECK: fuse x, is illegal: its body is not one loop of a fixed count
loop.kernel @k schedule<steps = [<do = fuse, loop = x>]> {
  loop.array <name = a, type = i8, shape = [3, 8], place = input>
  loop.array <name = b, type = i32, shape = [3], place = output>
  loop.for "x" in <"3"> {
    loop.array <name = sum, type = i32>
    loop.store <"sum[0]"> = <"0">
    loop.for "k" in <"8"> {
      loop.store <"sum[0]"> = <"sum[0] + a[x, k]">
    }
    loop.store <"b[x]"> = <"sum[0]">
  }
}

// -----

// CHECK: fuse y, is illegal: its body is not one loop of a fixed count
loop.kernel @k schedule<steps = [<do = fuse, loop = y>]> {
  loop.array <name = a, type = i8, shape = [3, 4], place = input>
  loop.array <name = b, type = i8, shape = [3, 4], place = output>
  loop.for "y" in <"3"> {
    loop.for "x" in <"y"> {
      loop.store <"b[y, x]"> = <"a[y, x]">
    }
  }
}

// -----

// CHECK: marked loops cannot be fused
loop.kernel @k schedule<steps = [<do = fuse, loop = y>]> {
  loop.array <name = a, type = i8, shape = [3, 4], place = input>
  loop.array <name = b, type = i8, shape = [3, 4], place = output>
  loop.for "y" in <"3"> {
    loop.for vector "x" in <"4"> {
      loop.store <"b[y, x]"> = <"a[y, x]">
    }
  }
}
