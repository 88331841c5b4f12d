// RUN: raddle-opt %s --raddle-batch-reads | FileCheck %s

// CHECK-LABEL: func @sinks_past_loads_and_copies
// CHECK-NEXT:  memref.load
// CHECK-NEXT:  memref.copy
// CHECK-NEXT:  memref.load
// CHECK-NEXT:  arith.negf
// CHECK-NEXT:  arith.addf
// CHECK-NEXT:  return
func.func @sinks_past_loads_and_copies(%x: memref<f32>, %y: memref<f32>) -> f32 {
  %a = memref.load %x[] : memref<f32>
  %negated = arith.negf %a : f32
  memref.copy %y, %x : memref<f32> to memref<f32>
  %b = memref.load %x[] : memref<f32>
  %sum = arith.addf %negated, %b : f32
  return %sum : f32
}

// CHECK-LABEL: func @stops_at_what_needs_the_value
// CHECK-NEXT:  memref.load
// CHECK-NEXT:  arith.cmpi
// CHECK-NEXT:  cf.assert
// CHECK-NEXT:  memref.load
// CHECK-NEXT:  arith.addi
// CHECK-NEXT:  scf.if
func.func @stops_at_what_needs_the_value(%x: memref<?xindex>, %i: index, %n: index) {
  %j = memref.load %x[%i] : memref<?xindex>
  %ok = arith.cmpi ult, %j, %n : index
  cf.assert %ok, "out of bounds"
  %k = memref.load %x[%j] : memref<?xindex>
  %next = arith.addi %k, %j : index
  scf.if %ok {
    %unused = memref.load %x[%next] : memref<?xindex>
  }
  return
}
