// RUN: raddle-opt %s --raddle-distribute-foralls --verify-diagnostics --split-input-file | FileCheck %s

// CHECK-LABEL: func @guard_or_loop
// CHECK-SAME:    %[[N:[^:]*]]: index)
func.func @guard_or_loop(%a: memref<?xindex>, %n: index) {
  %c64 = arith.constant 64 : index
  scf.forall (%b) in (1) {
    // A count that provably fits needs only a guard.
    // CHECK:     %[[FEW:.*]] = arith.minsi
    // CHECK-NOT: scf.for %
    // CHECK:     %[[LIVE:.*]] = arith.cmpi slt, %thread_id_x, %[[FEW]]
    // CHECK:     scf.if %[[LIVE]]
    %few = arith.minsi %n, %c64 : index
    scf.forall (%t) in (%few) {
      memref.store %t, %a[%t] : memref<?xindex>
    } {mapping = [#gpu.thread<x>]}

    // CHECK:     scf.for %{{.*}} = %thread_id_x{{.*}} to %[[N]] step %c64
    // CHECK-NOT: scf.if
    scf.forall (%t) in (%n) {
      memref.store %t, %a[%t] : memref<?xindex>
    } {mapping = [#gpu.thread<x>]}

    // CHECK:     scf.for %{{.*}} = %c0{{.*}} to %c256{{.*}} step %c64
    // CHECK-NOT: scf.if
    scf.forall (%t) in (256) {
      memref.store %t, %a[%t] : memref<?xindex>
    } {mapping = [#gpu.thread<x>]}
  } {mapping = [#gpu.block<x>], raddle.threads = 64}
  return
}

// -----

// CHECK-LABEL: func @warps_and_lanes
// CHECK: %[[WARP:.*]] = arith.divui %thread_id_x{{.*}}, %c32
// CHECK: %[[LANE:.*]] = arith.remui %thread_id_x{{.*}}, %c32
// CHECK: memref.store %[[WARP]], %{{.*}}[%[[WARP]], %[[LANE]]]
func.func @warps_and_lanes(%a: memref<2x32xindex>) {
  scf.forall (%b) in (1) {
    scf.forall (%w) in (2) {
      scf.forall (%lane) in (32) {
        memref.store %w, %a[%w, %lane] : memref<2x32xindex>
      } {mapping = [#gpu.lane<x>]}
    } {mapping = [#gpu.warp<x>]}
  } {mapping = [#gpu.block<x>], raddle.threads = 64}
  return
}

// -----

func.func @unmapped() {
  // expected-error @below {{run raddle-assign-mapping first}}
  scf.forall (%b) in (4) {
  }
  return
}

// -----

func.func @coresident_of_another_size() {
  scf.forall (%b) in (1) {
    // expected-error @below {{one iteration for each of the 64 members of its team}}
    scf.forall (%t) in (32) {
    } {mapping = [#gpu.thread<x>], raddle.coresident}
  } {mapping = [#gpu.block<x>], raddle.threads = 64}
  return
}
