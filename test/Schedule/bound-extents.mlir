// RUN: raddle-opt %s --raddle-bound-extents | FileCheck %s

// The check itself, and what comes before it, keep the value that was loaded.
// CHECK-LABEL: func @asserted
// CHECK:      %[[N:.*]] = memref.load
// CHECK:      memref.alloc(%[[N]])
// CHECK:      arith.cmpi sle, %[[N]], %arg1
// CHECK:      cf.assert
// CHECK-NEXT: %[[LEAST:.*]] = arith.minsi %[[N]], %arg1
// CHECK-NEXT: %[[TWICE:.*]] = arith.addi %[[LEAST]], %[[LEAST]]
// CHECK-NEXT: memref.alloc(%[[TWICE]])
func.func @asserted(%size: memref<index>, %most: index) {
  %n = memref.load %size[] : memref<index>
  %twice = arith.addi %n, %n : index
  %early = memref.alloc(%n) : memref<?xf32>
  %fits = arith.cmpi sle, %n, %most : index
  cf.assert %fits, "too long"
  %late = memref.alloc(%twice) : memref<?xf32>
  return
}

// CHECK-LABEL: func @sliced
// CHECK:      %[[LEAST:.*]] = arith.minsi %{{.*}}, %c24
// CHECK:      memref.alloc(%[[LEAST]])
func.func @sliced(%size: memref<index>, %x: memref<24x8xf32>) {
  %n = memref.load %size[] : memref<index>
  %copy = memref.alloc(%n) : memref<?x8xf32>
  %part = memref.subview %x[0, 0] [%n, 8] [1, 1] : memref<24x8xf32> to memref<?x8xf32, strided<[8, 1]>>
  return
}

// With no columns, the slice may name any number of rows.
// CHECK-LABEL: func @maybe_empty
// CHECK-NOT:  arith.minsi
func.func @maybe_empty(%size: memref<index>, %x: memref<24x8xf32>, %m: index) {
  %n = memref.load %size[] : memref<index>
  %sums = memref.alloc(%n) : memref<?xf32>
  %part = memref.subview %x[0, 0] [%n, %m] [1, 1] : memref<24x8xf32> to memref<?x?xf32, strided<[8, 1]>>
  return
}
