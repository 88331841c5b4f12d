// RUN: raddle-opt %s --raddle-lower-copies | FileCheck %s

// CHECK-LABEL: func @contiguous
// CHECK-NEXT: memref.copy
func.func @contiguous(%x: memref<?x4xf32>, %y: memref<?x4xf32, strided<[4, 1], offset: ?>>) {
  memref.copy %x, %y : memref<?x4xf32> to memref<?x4xf32, strided<[4, 1], offset: ?>>
  return
}

// CHECK-LABEL: func @strided
// CHECK: raddle.fusion
// CHECK-NEXT: ^bb0(%[[INPUT:.+]]: tensor<?x4xf32>)
// CHECK-NEXT: raddle.yield %[[INPUT]]
func.func @strided(%x: memref<?x4xf32>, %y: memref<?x4xf32, strided<[8, 1]>>) {
  memref.copy %x, %y : memref<?x4xf32> to memref<?x4xf32, strided<[8, 1]>>
  return
}

// CHECK-LABEL: func @in_a_kernel
// CHECK: scf.forall
// CHECK-NEXT: raddle.fusion
func.func @in_a_kernel(%x: memref<4xf32>, %y: memref<4xf32>) {
  scf.forall (%i) in (1) {
    memref.copy %x, %y : memref<4xf32> to memref<4xf32>
  }
  return
}
