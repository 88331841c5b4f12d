// RUN: raddle-opt %s --raddle-stop-failed-loops | FileCheck %s

// CHECK-LABEL: func @one_thread_may_fail
// CHECK:      %[[FLAG:.*]] = memref.alloc() : memref<i32>
// CHECK:      scf.while
// CHECK:        memref.load %[[FLAG]]
// CHECK:        cf.assert {{.*}} "a check failed in another thread"
// CHECK:        } else {
// CHECK-NEXT:     memref.atomic_rmw ori %{{.*}}, %[[FLAG]]
// CHECK-NEXT:   }
// CHECK-NEXT:   cf.assert {{.*}} "out of range"
func.func @one_thread_may_fail(%more: i1, %n: index) {
  scf.forall (%b) in (1) {
    scf.while : () -> () {
      scf.condition(%more)
    } do {
      scf.forall (%t) in (64) {
        %ok = arith.cmpi ult, %t, %n : index
        cf.assert %ok, "out of range"
      } {mapping = [#gpu.thread<x>]}
      scf.yield
    }
  } {mapping = [#gpu.block<x>], raddle.threads = 64}
  return
}

// CHECK-LABEL: func @all_fail_together
// CHECK-NOT: memref.alloc
func.func @all_fail_together(%more: i1, %ok: i1) {
  scf.forall (%b) in (1) {
    scf.while : () -> () {
      cf.assert %ok, "out of range"
      scf.condition(%more)
    } do {
      scf.yield
    }
  } {mapping = [#gpu.block<x>], raddle.threads = 64}
  return
}
