// RUN: rabbet-opt "%s" --print-debuginfo | rabbet-opt --print-debuginfo --print-op-generic | filecheck "%s"

// `mlir-opt` defines aliases of locations below their uses, and both printers escape what is not ASCII.

// CHECK:      "test.op"() : () -> () loc("h\C3\B6he")
// CHECK-NEXT: "test.op"() : () -> () loc("a//b)"("gr\C3\B6\C3\9Fe.py":1:2))
"test.op"() : () -> () loc(#loc1)
"test.op"() : () -> () loc(#loc3)
#loc1 = loc("h\C3\B6he")
#loc2 = loc("gr\C3\B6\C3\9Fe.py":1:2)
#loc3 = loc("a//b)"(#loc2))

// MLIR refuses a loop's counter as a symbol.

// CHECK: "affine.load"{{.*}} affine_map<(d0) -> ((d0 + 1))>
%a = memref.alloca() : memref<8xi8>
affine.for %i = 0 to 4 {
  %x = affine.load %a[%i + 1] : memref<8xi8>
}
