// RUN: raddle-opt %s --raddle-offload-scalar-code | FileCheck %s

// CHECK-LABEL: func @increment
// CHECK: arith.muli
// CHECK: scf.forall
// CHECK:   memref.load
// CHECK-NEXT: arith.addi
// CHECK-NEXT: memref.store
// CHECK: raddle.name = "in_order"
func.func @increment(%x: memref<i32>, %n: i32) {
  %old = memref.load %x[] : memref<i32>
  %square = arith.muli %n, %n : i32
  %new = arith.addi %old, %square : i32
  memref.store %new, %x[] : memref<i32>
  return
}

// CHECK-LABEL: func @lone_load
// CHECK-NEXT: memref.load
// CHECK-NEXT: return
func.func @lone_load(%x: memref<i32>) -> i32 {
  %r = memref.load %x[] : memref<i32>
  return %r : i32
}

// CHECK-LABEL: func @result_comes_back
// CHECK: %[[CELL:.+]] = memref.alloc() : memref<i32>
// CHECK: scf.forall
// CHECK:   %[[SUM:.+]] = scf.for
// CHECK:   memref.store %[[SUM]], %[[CELL]][]
// CHECK: %[[BACK:.+]] = memref.load %[[CELL]][]
// CHECK: memref.dealloc %[[CELL]]
// CHECK: return %[[BACK]]
func.func @result_comes_back(%x: memref<?xi32>, %c0: index, %c1: index, %n: index, %zero: i32) -> i32 {
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zero) -> i32 {
    %element = memref.load %x[%i] : memref<?xi32>
    %next = arith.addi %sum, %element : i32
    scf.yield %next : i32
  }
  return %r : i32
}

// CHECK-LABEL: func @loop_that_needs_the_host
// CHECK: scf.for %
// CHECK:   memref.copy
// CHECK:   scf.forall
// CHECK:     memref.store
func.func @loop_that_needs_the_host(%x: memref<?xi32>, %y: memref<?xi32>, %c0: index, %c1: index, %n: index, %zero: i32) {
  scf.for %i = %c0 to %n step %c1 {
    memref.copy %x, %y : memref<?xi32> to memref<?xi32>
    memref.store %zero, %x[%i] : memref<?xi32>
  }
  return
}
