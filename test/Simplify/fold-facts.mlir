// RUN: raddle-opt %s --raddle-fold-facts | FileCheck %s
// RUN: raddle-opt %s --raddle-fold-facts --raddle-narrow-divisions | FileCheck %s --check-prefix=NARROW

// CHECK-LABEL: func @decided_by_a_table
// CHECK-NOT:   scf.if
// CHECK:       cf.assert %{{.*}}, "may fail"
// CHECK-NOT:   cf.assert
// CHECK:       return %arg1
func.func @decided_by_a_table(%i: index, %x: f32, %y: f32) -> f32 {
  %c9 = arith.constant 9 : i32
  %c10 = arith.constant 10 : i32
  %table = arith.constant dense<[3, 9, 0]> : tensor<3xi32>
  %entry = tensor.extract %table[%i] : tensor<3xi32>
  %below_nine = arith.cmpi ult, %entry, %c9 : i32
  cf.assert %below_nine, "may fail"
  %below_ten = arith.cmpi ult, %entry, %c10 : i32
  cf.assert %below_ten, "cannot fail"
  %r = scf.if %below_ten -> f32 {
    scf.yield %x : f32
  } else {
    scf.yield %y : f32
  }
  return %r : f32
}

// CHECK-LABEL: func @signs
// CHECK-DAG: arith.divui %dim
// CHECK-DAG: arith.floordivsi %arg1
func.func @signs(%t: tensor<?xf32>, %n: index) -> (index, index) {
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %dim = tensor.dim %t, %c0 : tensor<?xf32>
  %a = arith.floordivsi %dim, %c3 : index
  %b = arith.floordivsi %n, %c3 : index
  return %a, %b : index, index
}

// CHECK-LABEL: func @alignment
// CHECK: return %c0
func.func @alignment(%n: index) -> index {
  %c8 = arith.constant 8 : index
  %c24 = arith.constant 24 : index
  %offset = arith.muli %n, %c24 : index
  %rest = arith.remui %offset, %c8 : index
  return %rest : index
}

// The product passes 2^32 although the counter is small.
// NARROW-LABEL: func @widths
// NARROW: arith.divui {{.*}} : i32
// NARROW: arith.divui {{.*}} : index
func.func @widths(%out: memref<2xindex>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c7 = arith.constant 7 : index
  %end = arith.constant 5000 : index
  %period = arith.constant 20833333 : index
  scf.for %i = %c0 to %end step %c1 {
    %small = arith.divui %i, %c7 : index
    memref.store %small, %out[%c0] : memref<2xindex>
    %time = arith.muli %i, %period : index
    %large = arith.divui %time, %c7 : index
    memref.store %large, %out[%c1] : memref<2xindex>
  }
  return
}
