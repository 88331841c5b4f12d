// RUN: raddle-opt %s --raddle-fuse --raddle-verify-buffers --raddle-bufferize --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=memref.copy --implicit-check-not=memref.alloc

!t = tensor<16xf32>

// Each result could overwrite either argument.
// CHECK-LABEL: func @each_in_its_own
// CHECK: raddle.fusion {{.*}} outs(%arg1, %arg0
// CHECK: return %arg1, %arg0
func.func @each_in_its_own(%a: !t {bufferization.writable = true}, %b: !t {bufferization.writable = true})
    -> (!t {raddle.in_place = 1}, !t {raddle.in_place = 0}) {
  %sum = arith.addf %a, %b : !t
  %difference = arith.subf %a, %b : !t
  return %sum, %difference : !t, !t
}

// CHECK-LABEL: func @swapped
// CHECK: %[[SAVED:.*]] = memref.alloc
// CHECK: memref.copy %arg0, %[[SAVED]]
// CHECK: memref.copy %arg1, %arg0
// CHECK: memref.copy %[[SAVED]], %arg1
// CHECK: return %arg0, %arg1
func.func @swapped(%a: !t {bufferization.writable = true}, %b: !t {bufferization.writable = true})
    -> (!t {raddle.in_place = 0}, !t {raddle.in_place = 1}) {
  return %b, %a : !t, !t
}

// CHECK-LABEL: func @old_value_returned_too
// CHECK: %[[OLD:.*]] = memref.alloc
// CHECK: memref.copy %arg0, %[[OLD]]
// CHECK: memref.copy %arg1, %arg0
// CHECK: return %arg0, %[[OLD]]
func.func @old_value_returned_too(%a: !t {bufferization.writable = true}, %b: !t)
    -> (!t {raddle.in_place = 0}, !t) {
  return %b, %a : !t, !t
}

// CHECK-LABEL: func @shapes_must_agree
// CHECK: cf.assert {{.*}} "a result does not have the shape of the argument that it replaces"
// CHECK: raddle.fusion {{.*}} outs(%arg0
func.func @shapes_must_agree(%a: tensor<?xf32> {bufferization.writable = true}, %b: tensor<?xf32>)
    -> (tensor<?xf32> {raddle.in_place = 0}) {
  %new = arith.negf %b : tensor<?xf32>
  return %new : tensor<?xf32>
}
