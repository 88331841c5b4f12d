// RUN: raddle-opt %s --raddle-call-rolls | FileCheck %s

// CHECK-LABEL: func @only_the_next_barrier
// CHECK:      gpu.barrier{{$}}
// CHECK:      cf.assert
// CHECK:      gpu.barrier {raddle.roll_call}
// CHECK-NEXT: gpu.barrier{{$}}
func.func @only_the_next_barrier(%n: index) {
  scf.forall (%b) in (1) {
    gpu.barrier
    scf.forall (%t) in (64) {
      %ok = arith.cmpi ult, %t, %n : index
      cf.assert %ok, "out of range"
    } {mapping = [#gpu.thread<x>]}
    gpu.barrier
    gpu.barrier
  } {mapping = [#gpu.block<x>], raddle.threads = 64}
  return
}

// The threads with no iteration would never leave.
// CHECK-LABEL: func @loop_with_no_barrier
// CHECK:      scf.while
// CHECK-NEXT:   gpu.barrier {raddle.roll_call}
// CHECK-NEXT:   scf.condition
func.func @loop_with_no_barrier(%more: i1, %n: index) {
  scf.forall (%b) in (1) {
    scf.while : () -> () {
      scf.condition(%more)
    } do {
      scf.forall (%t) in (40) {
        %ok = arith.cmpi ult, %t, %n : index
        cf.assert %ok, "out of range"
      } {mapping = [#gpu.thread<x>]}
      scf.yield
    }
  } {mapping = [#gpu.block<x>], raddle.threads = 64}
  return
}

// A warp that leaves is still missing from its block.
// CHECK-LABEL: func @shuffle
// CHECK:      nvvm.bar.warp.sync {{.*}}raddle.roll_call
// CHECK-NEXT: gpu.shuffle
// CHECK-NEXT: gpu.shuffle
// CHECK-NEXT: gpu.barrier {raddle.roll_call}
func.func @shuffle(%n: index, %x: i32) {
  %c32 = arith.constant 32 : i32
  scf.forall (%b) in (1) {
    scf.forall (%t) in (64) {
      %ok = arith.cmpi ult, %t, %n : index
      cf.assert %ok, "out of range"
      %y, %valid = gpu.shuffle xor %x, %x, %c32 : i32
      %z, %again = gpu.shuffle xor %y, %x, %c32 : i32
      gpu.barrier
    } {mapping = [#gpu.thread<x>], raddle.coresident}
  } {mapping = [#gpu.block<x>], raddle.threads = 64}
  return
}

// CHECK-LABEL: func @all_fail_together
// CHECK-NOT: barrier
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
