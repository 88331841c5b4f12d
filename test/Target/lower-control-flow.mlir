// RUN: raddle-opt %s --raddle-lower-control-flow | FileCheck %s --implicit-check-not=scf.

// When this line fails, upstream has mended its lowering and LowerIndexSwitch can go.
// RUN: mlir-opt %s --convert-scf-to-cf | FileCheck %s --check-prefix=UPSTREAM
// UPSTREAM: cf.switch %{{.*}} : i32

// CHECK-LABEL: func @wide_switch_in_loop
// CHECK:       cf.switch %{{.*}} : i64
// CHECK-NEXT:    default: ^[[DEFAULT:bb[0-9]+]]
// CHECK-NEXT:    4294967297: ^[[WIDE:bb[0-9]+]]
// CHECK:       ^[[WIDE]]:
// CHECK-NEXT:    cf.cond_br
// CHECK:       ^[[DEFAULT]]:
// CHECK-NEXT:    arith.muli
func.func @wide_switch_in_loop(%n: index, %p: i1) -> index {
  %r = scf.for %i = %n to %n step %n iter_args(%tag = %n) -> index {
    %next = scf.index_switch %tag -> index
    case 4294967297 {
      %either = scf.if %p -> index {
        scf.yield %i : index
      } else {
        scf.yield %n : index
      }
      scf.yield %either : index
    }
    default {
      %square = arith.muli %tag, %tag : index
      scf.yield %square : index
    }
    scf.yield %next : index
  }
  return %r : index
}
