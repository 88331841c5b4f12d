// RUN: raddle-opt %s --raddle-verify-buffers --raddle-bufferize | FileCheck %s

// A buffer is written only once it is known to fit: a call that fails must not write out of bounds first.

!any = tensor<?xf32>

// CHECK-LABEL: func @carried_buffer
// CHECK: %[[SPARE:.*]] = memref.alloc
// CHECK: scf.for {{.*}} iter_args(%{{.*}} = %arg0, %[[NEW:.*]] = %[[SPARE]])
// CHECK:   raddle.fusion {{.*}} outs(%[[NEW]]
// CHECK:   cf.assert
func.func @carried_buffer(%x: !any {bufferization.writable = true}, %y: !any, %trips: index) -> !any {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %m = tensor.dim %x, %c0 : !any
  %n = tensor.dim %y, %c0 : !any
  %r = scf.for %trip = %c0 to %trips step %c1 iter_args(%t = %x) -> !any {
    %new = raddle.fusion ins(%y : !any) outs(%y : !any) extents(%n, %n) {
    ^bb0(%a: !any):
      raddle.yield %a : !any
    } -> !any
    %same = arith.cmpi eq, %m, %n : index
    cf.assert %same, "the lengths differ"
    scf.yield %new : !any
  }
  return %r : !any
}

// CHECK-LABEL: func @window
// CHECK:     cf.assert
// CHECK:     raddle.fusion
// CHECK-NOT: memref.copy
func.func @window(%x: !any {bufferization.writable = true}, %y: !any) -> !any {
  %c0 = arith.constant 0 : index
  %m = tensor.dim %x, %c0 : !any
  %n = tensor.dim %y, %c0 : !any
  %new = raddle.fusion ins(%y : !any) outs(%y : !any) extents(%n, %n) {
  ^bb0(%a: !any):
    raddle.yield %a : !any
  } -> !any
  %fits = arith.cmpi ule, %n, %m : index
  cf.assert %fits, "out of bounds"
  %r = tensor.insert_slice %new into %x[0] [%n] [1] : !any into !any
  return %r : !any
}
