// RUN: raddle-opt %s --raddle-expand-tensor-ops --raddle-insert-checks --raddle-simplify | FileCheck %s

// CHECK-LABEL: func @shapes_are_compared_once
// CHECK: cf.assert {{.*}} "the operands' shapes do not agree"
// CHECK-NOT: cf.assert
// CHECK: return
func.func @shapes_are_compared_once(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %sum = arith.addf %x, %y : tensor<?xf32>
  %product = arith.mulf %sum, %y : tensor<?xf32>
  return %product : tensor<?xf32>
}

// CHECK-LABEL: func @unknown_index
// CHECK: %[[FITS:.+]] = arith.cmpi ult
// CHECK: cf.assert %[[FITS]], "index out of bounds in dimension 0"
// CHECK-NEXT: tensor.extract
func.func @unknown_index(%x: tensor<?xf32>, %i: index) -> f32 {
  %r = tensor.extract %x[%i] : tensor<?xf32>
  return %r : f32
}

// CHECK-LABEL: func @mirrored_index
// CHECK-NOT: cf.assert
// CHECK: return
func.func @mirrored_index(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %last = arith.subi %n, %c1 : index
  %r = tensor.generate %n {
  ^bb0(%i: index):
    %mirror = arith.subi %last, %i : index
    %element = tensor.extract %x[%mirror] : tensor<?xf32>
    tensor.yield %element : f32
  } : tensor<?xf32>
  return %r : tensor<?xf32>
}

// CHECK-LABEL: func @one_past_the_end
// CHECK: cf.assert {{.*}} "index out of bounds in dimension 0"
func.func @one_past_the_end(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %r = tensor.generate %n {
  ^bb0(%i: index):
    %mirror = arith.subi %n, %i : index
    %element = tensor.extract %x[%mirror] : tensor<?xf32>
    tensor.yield %element : f32
  } : tensor<?xf32>
  return %r : tensor<?xf32>
}

// CHECK-LABEL: func @ragged_tiles
// CHECK-NOT: cf.assert
// CHECK: return
func.func @ragged_tiles(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c8 = arith.constant 8 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %tiles = arith.ceildivsi %n, %c8 : index
  %r = scf.forall (%t) in (%tiles) shared_outs(%out = %x) -> tensor<?xf32> {
    %first = arith.muli %t, %c8 : index
    %left = arith.subi %n, %first : index
    %size = arith.minsi %left, %c8 : index
    %tile = tensor.extract_slice %x[%first] [%size] [1] : tensor<?xf32> to tensor<?xf32>
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %tile into %out[%first] [%size] [1] : tensor<?xf32> into tensor<?xf32>
    }
  }
  return %r : tensor<?xf32>
}

// The two tensors trade places, but have one extent.
// CHECK-LABEL: func @swapped_extents
// CHECK-SAME: %[[N:[^:]+]]: index
// CHECK: return %[[N]]
func.func @swapped_extents(%n: index, %trips: index) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %a = tensor.empty(%n) : tensor<?xf32>
  %b = tensor.empty(%n) : tensor<?xf32>
  %r:2 = scf.for %i = %c0 to %trips step %c1 iter_args(%p = %a, %q = %b) -> (tensor<?xf32>, tensor<?xf32>) {
    scf.yield %q, %p : tensor<?xf32>, tensor<?xf32>
  }
  %extent = tensor.dim %r#0, %c0 : tensor<?xf32>
  return %extent : index
}

// CHECK-LABEL: func @growing_extent
// CHECK: %[[GROWN:.+]] = scf.for
// CHECK: %[[EXTENT:.+]] = tensor.dim %[[GROWN]]
// CHECK: return %[[EXTENT]]
func.func @growing_extent(%x: tensor<?xf32>, %trips: index) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %trips step %c1 iter_args(%t = %x) -> tensor<?xf32> {
    %longer = tensor.concat dim(0) %t, %x : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
    scf.yield %longer : tensor<?xf32>
  }
  %extent = tensor.dim %r, %c0 : tensor<?xf32>
  return %extent : index
}
