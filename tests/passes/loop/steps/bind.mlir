// RUN: rabbet-opt "%s" -p apply-loop-schedule --split-input-file --verify-diagnostics | filecheck "%s"

// CHECK: loop.for cores "x" in <"3">
loop.kernel @k schedule<steps = [<do = bind, loop = x>]> {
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

// A quotient and its remainder tell the iterations apart.
// CHECK: loop.for cores "y" in <"12">
loop.kernel @k schedule<steps = [<do = fuse, loop = y>, <do = bind, loop = y>]> {
  loop.array <name = a, type = i8, shape = [4, 3], place = input>
  loop.array <name = b, type = i8, shape = [3, 4], place = output>
  loop.for "y" in <"3"> {
    loop.for "x" in <"4"> {
      loop.store <"b[y, x]"> = <"a[x, y]">
    }
  }
}

// -----

// CHECK: bind k, is illegal: its iterations may touch the same element of sum
loop.kernel @k schedule<steps = [<do = bind, loop = k>]> {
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

// CHECK: each core would fill only part of its own sum
loop.kernel @k schedule<steps = [<do = distribute, loop = x, at = b>, <do = bind, loop = x>]> {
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

// CHECK: only some stores to the output are in a bound loop
loop.kernel @k schedule<steps = [<do = bind, loop = x>]> {
  loop.array <name = a, type = i8, shape = [10], place = input>
  loop.array <name = b, type = i8, shape = [11], place = output>
  loop.for "x" in <"10"> {
    loop.store <"b[x]"> = <"a[x]">
  }
  loop.store <"b[10]"> = <"0">
}

// -----

// CHECK: a loop around it is marked
loop.kernel @k schedule<steps = [<do = bind, loop = y>, <do = bind, loop = x>]> {
  loop.array <name = a, type = i8, shape = [3, 4], place = input>
  loop.array <name = b, type = i8, shape = [3, 4], place = output>
  loop.for "y" in <"3"> {
    loop.for "x" in <"4"> {
      loop.store <"b[y, x]"> = <"a[y, x]">
    }
  }
}

// -----

// Another core could be a step ahead, and write the same element.
// CHECK: the iterations of y around it may touch the same element of b
loop.kernel @k schedule<steps = [<do = bind, loop = x>]> {
  loop.array <name = a, type = i8, shape = [3, 4], place = input>
  loop.array <name = b, type = i8, shape = [6], place = output>
  loop.for "y" in <"3"> {
    loop.for "x" in <"4"> {
      loop.store <"b[y + x]"> = <"a[y, x]">
    }
  }
}
