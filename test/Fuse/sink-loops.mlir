// RUN: raddle-opt %s --raddle-expand-tensor-ops --raddle-sink-loops --raddle-simplify | FileCheck %s

!mat = tensor<?x64xf32>
!row = tensor<64xf32>

// Only the scanned rows are shared; the running sum is the thread's own.
// CHECK-LABEL: func @scan
// CHECK: scf.forall (%[[J:.+]]) in (64) shared_outs(%[[OUT:[^,]+]]) -> (tensor<?x64xf32>)
// CHECK:   scf.for {{.*}} -> (tensor<1xf32>, tensor<?x1xf32>)
// CHECK:   tensor.parallel_insert_slice %{{.+}}[0, %[[J]]]
func.func @scan(%x: !mat, %zeros: !row, %n: index) -> !mat {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zeros, %out = %x) -> (!row, !mat) {
    %row = tensor.extract_slice %x[%i, 0] [1, 64] [1, 1] : !mat to !row
    %next = arith.addf %sum, %row : !row
    %stored = tensor.insert_slice %next into %out[%i, 0] [1, 64] [1, 1] : !row into !mat
    scf.yield %next, %stored : !row, !mat
  }
  return %r#1 : !mat
}

// CHECK-LABEL: func @columns_meet_by_a_shift
// CHECK-NOT: scf.forall
// CHECK: return
func.func @columns_meet_by_a_shift(%start: !row, %n: index) -> !row {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%t = %start) -> !row {
    %head = tensor.extract_slice %t[0] [63] [1] : !row to tensor<63xf32>
    %shifted = tensor.insert_slice %head into %t[1] [63] [1] : tensor<63xf32> into !row
    scf.yield %shifted : !row
  }
  return %r : !row
}

// CHECK-LABEL: func @columns_meet_by_an_element
// CHECK-NOT: scf.forall
// CHECK: return
func.func @columns_meet_by_an_element(%x: !mat, %start: !row, %n: index) -> !row {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%t = %start) -> !row {
    %row = tensor.extract_slice %x[%i, 0] [1, 64] [1, 1] : !mat to !row
    %first = tensor.extract %t[%c0] : !row
    %spread = tensor.splat %first : !row
    %next = arith.addf %spread, %row : !row
    scf.yield %next : !row
  }
  return %r : !row
}
