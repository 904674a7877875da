// RUN: rabbet-opt "%s" -p find-access-groups | filecheck "%s"

// CHECK-LABEL: @one_group_for_each_kind_and_rolled_loop
func.func @one_group_for_each_kind_and_rolled_loop(%m: memref<16xi8>) {
  affine.for %i = 0 to 12 {
    // CHECK: %a = memref.load {{.*}} {mem.group = 0 : i64}
    %a = affine.load %m[%i] : memref<16xi8>
    affine.for %k = 1 to 3 {
      // CHECK: %b = memref.load {{.*}} {mem.group = 0 : i64}
      %b = affine.load %m[%i + %k] : memref<16xi8>
    } {mem.unroll}
    // CHECK: memref.store {{.*}} {mem.group = 1 : i64}
    affine.store %a, %m[%i] : memref<16xi8>
    affine.for %j = 0 to 4 {
      // CHECK: %c = memref.load {{.*}} {mem.group = 2 : i64}
      %c = affine.load %m[%i + %j] : memref<16xi8>
    } {mem.unroll = 2}
  }
  func.return
}

// CHECK-LABEL: @stated_groups_stay
func.func @stated_groups_stay(%m: memref<16xi8>, %i: index) {
  // CHECK-NEXT: {mem.group = 4 : i64}
  %a = memref.load %m[%i] {mem.group = 4} : memref<16xi8>
  // CHECK-NEXT: {mem.group = 5 : i64}
  %b = memref.load %m[%i] : memref<16xi8>
  func.return
}

// CHECK-LABEL: @one_access_a_cycle_needs_no_banks
// CHECK-NOT:   mem.group
func.func @one_access_a_cycle_needs_no_banks(%m: memref<16xi8>, %i: index) {
  %a = memref.load %m[%i] : memref<16xi8>
  func.return
}
