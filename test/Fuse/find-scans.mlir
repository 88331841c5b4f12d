// RUN: raddle-opt %s --raddle-expand-tensor-ops --raddle-find-scans | FileCheck %s

// CHECK-LABEL: func @slices
// CHECK-NOT: scf.for
// CHECK: %[[SCAN:.+]]:2 = linalg.generic {{.*}} iterator_types = ["parallel", "reduction"]
// CHECK:   %[[SUM:.+]] = arith.addf
// CHECK:   linalg.yield %[[SUM]], %[[SUM]]
// CHECK: tensor.insert_slice %[[SCAN]]#1 into %arg0[0, 2] [8, 98]
func.func @slices(%x: tensor<8x100xf32>, %start: tensor<8xf32>) -> tensor<8x100xf32> {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c100 = arith.constant 100 : index
  %r:2 = scf.for %t = %c2 to %c100 step %c1 iter_args(%sum = %start, %out = %x)
      -> (tensor<8xf32>, tensor<8x100xf32>) {
    %a = tensor.extract_slice %x[0, %t] [8, 1] [1, 1] : tensor<8x100xf32> to tensor<8xf32>
    %next = arith.addf %sum, %a : tensor<8xf32>
    %more = tensor.insert_slice %next into %out[0, %t] [8, 1] [1, 1]
        : tensor<8xf32> into tensor<8x100xf32>
    scf.yield %next, %more : tensor<8xf32>, tensor<8x100xf32>
  }
  return %r#1 : tensor<8x100xf32>
}

// Only the element of the trip before can be carried.
// CHECK-LABEL: func @two_trips_back
// CHECK-NOT: linalg.generic
// CHECK: scf.for
func.func @two_trips_back(%x: tensor<100xf32>) -> tensor<100xf32> {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c100 = arith.constant 100 : index
  %r = scf.for %t = %c2 to %c100 step %c1 iter_args(%out = %x) -> tensor<100xf32> {
    %before = arith.subi %t, %c2 : index
    %a = tensor.extract %out[%t] : tensor<100xf32>
    %b = tensor.extract %out[%before] : tensor<100xf32>
    %sum = arith.addf %a, %b : f32
    %more = tensor.insert %sum into %out[%t] : tensor<100xf32>
    scf.yield %more : tensor<100xf32>
  }
  return %r : tensor<100xf32>
}

// One generic would require the two widths to be equal.
// CHECK-LABEL: func @unrelated_widths
// CHECK: scf.for
func.func @unrelated_widths(%a: tensor<?xf32>, %b: tensor<?xf32>, %out: tensor<9x?xf32>, %n: index)
    -> (tensor<?xf32>, tensor<9x?xf32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c9 = arith.constant 9 : index
  %r:3 = scf.for %t = %c0 to %c9 step %c1 iter_args(%x = %a, %y = %b, %all = %out)
      -> (tensor<?xf32>, tensor<?xf32>, tensor<9x?xf32>) {
    %u = linalg.exp ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) -> tensor<?xf32>
    %v = linalg.exp ins(%y : tensor<?xf32>) outs(%y : tensor<?xf32>) -> tensor<?xf32>
    %more = tensor.insert_slice %v into %all[%t, 0] [1, %n] [1, 1]
        : tensor<?xf32> into tensor<9x?xf32>
    scf.yield %u, %v, %more : tensor<?xf32>, tensor<?xf32>, tensor<9x?xf32>
  }
  return %r#0, %r#2 : tensor<?xf32>, tensor<9x?xf32>
}
