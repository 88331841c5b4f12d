// RUN: raddle-opt %s --raddle-invert-divisors | FileCheck %s

// The kernel computes its divisor, but the host can too, and needs one inverse.
// CHECK-LABEL: func @known_to_the_host
// CHECK:      %[[D:.+]] = arith.maxui
// CHECK:      %[[INVERSE:.+]] = arith.divui %c-1_i64, %[[D]]
// CHECK-NOT:  arith.divui
// CHECK:      scf.forall
// CHECK-COUNT-2: arith.mului_extended %{{.+}}, %[[INVERSE]]
// CHECK-NOT:  arith.remui
func.func @known_to_the_host(%out: memref<?x?xf32>, %n: index, %x: f32) {
  %c1 = arith.constant 1 : index
  scf.forall (%i) in (64) {
    %width = arith.addi %n, %c1 : index
    %row = arith.divui %i, %width : index
    %column = arith.remui %i, %width : index
    memref.store %x, %out[%row, %column] : memref<?x?xf32>
  } {mapping = [#gpu.block<x>]}
  return
}

// CHECK-LABEL: func @loaded_or_constant
// CHECK:      scf.forall
// CHECK-COUNT-2: arith.divui
func.func @loaded_or_constant(%values: memref<64xi32>, %x: i32) {
  %wide = arith.constant 7 : index
  scf.forall (%i) in (64) {
    %c7 = arith.index_castui %wide : index to i32
    %d = memref.load %values[%i] : memref<64xi32>
    %q = arith.divui %x, %d : i32
    %r = arith.divui %q, %c7 : i32
    memref.store %r, %values[%i] : memref<64xi32>
  } {mapping = [#gpu.block<x>]}
  return
}
