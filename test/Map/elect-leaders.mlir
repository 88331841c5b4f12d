// RUN: raddle-opt %s --raddle-elect-leaders | FileCheck %s

!row = memref<128xi32>

// An update takes the load that only it needs along.
// CHECK-LABEL: func @update
// CHECK:      scf.forall (%{{.*}}) in (1)
// CHECK-NEXT:   memref.load
// CHECK-NEXT:   arith.addi
// CHECK-NEXT:   memref.store
// CHECK-NEXT:   memref.store
// CHECK-NEXT: } {mapping = [#gpu.thread<linear_dim_0>]}
func.func @update(%a: !row, %k: index) {
  scf.forall (%b) in (8) {
    %old = memref.load %a[%b] : !row
    %new = arith.addi %old, %old : i32
    memref.store %new, %a[%b] : !row
    memref.store %new, %a[%k] : !row
  } {mapping = [#gpu.block<x>], raddle.threads = 64}
  return
}

// A whole loop goes to the leader, and its result comes back through memory.
// CHECK-LABEL: func @broadcast
// CHECK:      %[[CELL:.*]] = memref.alloc() : memref<i32>
// CHECK-NEXT: scf.forall (%{{.*}}) in (1)
// CHECK-NEXT:   %[[LAST:.*]] = scf.for
// CHECK:        memref.store %[[LAST]], %[[CELL]][]
// CHECK:      %[[SHARED:.*]] = memref.load %[[CELL]][]
// CHECK:      memref.store %[[SHARED]]
func.func @broadcast(%a: !row, %n: index, %v: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.forall (%b) in (1) {
    %last = scf.for %k = %c0 to %n step %c1 iter_args(%carried = %v) -> i32 {
      %old = memref.load %a[%k] : !row
      memref.store %carried, %a[%k] : !row
      scf.yield %old : i32
    }
    scf.forall (%t) in (64) {
      memref.store %last, %a[%t] : !row
    } {mapping = [#gpu.thread<x>]}
  } {mapping = [#gpu.block<x>], raddle.threads = 64}
  return
}

// A check is made by every lane, and a write by one.
// CHECK-LABEL: func @in_a_warp
// CHECK:      scf.forall (%{{.*}}) in (2)
// CHECK-NEXT:   cf.assert
// CHECK:        scf.forall (%{{.*}}) in (1)
// CHECK-NEXT:     memref.store
// CHECK-NEXT:   } {mapping = [#gpu.lane<linear_dim_0>]}
func.func @in_a_warp(%a: !row, %ok: i1, %v: i32) {
  scf.forall (%b) in (1) {
    scf.forall (%w) in (2) {
      cf.assert %ok, "out of range"
      memref.store %v, %a[%w] : !row
    } {mapping = [#gpu.warp<x>]}
  } {mapping = [#gpu.block<x>], raddle.threads = 64}
  return
}
