// RUN: rabbet-opt "%s" -p apply-loop-schedule --split-input-file --verify-diagnostics | filecheck "%s"

// CHECK: <name = p, type = i16, shape = [4]>
// CHECK-NEXT: <"p[3]"> = <"0">
// CHECK: "k" in <"4">
// CHECK-NEXT: <"b[x]"> = <"b[x] + p[k] * w[x * 4 + k]">
loop.kernel @k schedule<steps = [<do = lengthen, loop = k, to = 4, array = p>]> {
  loop.array <name = w, type = i8, shape = [8], place = input>
  loop.array <name = b, type = i32, shape = [2], place = output>
  loop.array <name = p, type = i16, shape = [3]>
  loop.for "x" in <"2"> {
    loop.for "k" in <"3"> {
      loop.store <"b[x]"> = <"b[x] + p[k] * w[x * 4 + k]">
    }
  }
}

// -----

// CHECK: it would read outside w
loop.kernel @k schedule<steps = [<do = lengthen, loop = k, to = 4, array = p>]> {
  loop.array <name = w, type = i8, shape = [7], place = input>
  loop.array <name = b, type = i32, shape = [2], place = output>
  loop.array <name = p, type = i16, shape = [3]>
  loop.for "x" in <"2"> {
    loop.for "k" in <"3"> {
      loop.store <"b[x]"> = <"b[x] + p[k] * w[x * 4 + k]">
    }
  }
}

// -----

// CHECK: it has 3 iterations already
loop.kernel @k schedule<steps = [<do = lengthen, loop = k, to = 2, array = p>]> {
  loop.array <name = w, type = i8, shape = [8], place = input>
  loop.array <name = b, type = i32, shape = [2], place = output>
  loop.array <name = p, type = i16, shape = [3]>
  loop.for "x" in <"2"> {
    loop.for "k" in <"3"> {
      loop.store <"b[x]"> = <"b[x] + p[k] * w[x * 4 + k]">
    }
  }
}

// -----

// The added terms would multiply what the array holds.
// CHECK: it must read the whole of a local array p
loop.kernel @k schedule<steps = [<do = lengthen, loop = k, to = 4, array = p>]> {
  loop.array <name = w, type = i8, shape = [8], place = input>
  loop.array <name = b, type = i32, shape = [2], place = output>
  loop.array <name = p, type = i16, shape = [4]>
  loop.for "x" in <"2"> {
    loop.for "k" in <"3"> {
      loop.store <"b[x]"> = <"b[x] + p[k] * w[x * 4 + k]">
    }
  }
}

// -----

// CHECK: it must only add up integer products of p
loop.kernel @k schedule<steps = [<do = lengthen, loop = k, to = 4, array = p>]> {
  loop.array <name = w, type = i8, shape = [8], place = input>
  loop.array <name = b, type = i32, shape = [2], place = output>
  loop.array <name = p, type = i16, shape = [3]>
  loop.for "x" in <"2"> {
    loop.for "k" in <"3"> {
      loop.store <"b[x]"> = <"p[k] * w[x * 4 + k]">
    }
  }
}

// -----

// Zero times an infinity is not zero.
// CHECK: it must only add up integer products of p
loop.kernel @k schedule<steps = [<do = lengthen, loop = k, to = 4, array = p>]> {
  loop.array <name = w, type = i8, shape = [8], place = input>
  loop.array <name = b, type = f32, shape = [2], place = output>
  loop.array <name = p, type = f32, shape = [3]>
  loop.for "x" in <"2"> {
    loop.for "k" in <"3"> {
      loop.store <"b[x]"> = <"b[x] + p[k] * w[x * 4 + k]">
    }
  }
}
