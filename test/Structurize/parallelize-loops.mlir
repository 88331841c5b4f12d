// RUN: raddle-opt %s --raddle-expand-bodies --raddle-parallelize-loops | FileCheck %s

!Grid = tensor<8x8xi32>

// CHECK-LABEL: func @rows_are_independent
// CHECK:         scf.forall (%[[I:.*]]) = (1) to (8) step (1) shared_outs(%[[OUT:.*]] = %arg0)
// CHECK-NEXT:      tensor.extract_slice %[[OUT]][%[[I]], 0] [1, 8]
// CHECK-NEXT:      scf.for
func.func @rows_are_independent(%x: !Grid) -> !Grid {
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %r = scf.for %i = %c1 to %c8 step %c1 iter_args(%t = %x) -> !Grid {
    %s = scf.for %j = %c1 to %c8 step %c1 iter_args(%u = %t) -> !Grid {
      %left = arith.subi %j, %c1 : index
      %v = tensor.extract %u[%i, %left] : !Grid
      %w = tensor.insert %v into %u[%i, %j] : !Grid
      scf.yield %w : !Grid
    }
    scf.yield %s : !Grid
  }
  return %r : !Grid
}

// CHECK-LABEL: func @transposing_in_place_is_not
// CHECK-NOT:     scf.forall
func.func @transposing_in_place_is_not(%x: !Grid) -> !Grid {
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %r = scf.for %i = %c1 to %c8 step %c1 iter_args(%t = %x) -> !Grid {
    %s = scf.for %j = %c1 to %c8 step %c1 iter_args(%u = %t) -> !Grid {
      %v = tensor.extract %u[%j, %i] : !Grid
      %w = tensor.insert %v into %u[%i, %j] : !Grid
      scf.yield %w : !Grid
    }
    scf.yield %s : !Grid
  }
  return %r : !Grid
}

// CHECK-LABEL: func @row_major_offset
// CHECK:         scf.forall (%{{.*}}, %{{.*}}) in (%arg1, %arg2)
func.func @row_major_offset(%x: tensor<?xindex>, %m: index, %n: index) -> tensor<?xindex> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %m step %c1 iter_args(%t = %x) -> tensor<?xindex> {
    %row = arith.muli %i, %n : index
    %s = scf.for %j = %c0 to %n step %c1 iter_args(%u = %t) -> tensor<?xindex> {
      %at = arith.addi %row, %j : index
      %w = tensor.insert %j into %u[%at] : tensor<?xindex>
      scf.yield %w : tensor<?xindex>
    }
    scf.yield %s : tensor<?xindex>
  }
  return %r : tensor<?xindex>
}

// An iteration that writes nothing may be past the edge, where its window is empty.
// CHECK-LABEL: func @guarded_write
// CHECK:         scf.forall
// CHECK:           tensor.extract_slice {{.*}} to tensor<?xindex>
func.func @guarded_write(%x: tensor<8xindex>, %n: index, %m: index) -> tensor<8xindex> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%t = %x) -> tensor<8xindex> {
    %writes = arith.cmpi slt, %i, %m : index
    %u = scf.if %writes -> tensor<8xindex> {
      %w = tensor.insert %i into %t[%i] : tensor<8xindex>
      scf.yield %w : tensor<8xindex>
    } else {
      scf.yield %t : tensor<8xindex>
    }
    scf.yield %u : tensor<8xindex>
  }
  return %r : tensor<8xindex>
}

// CHECK-LABEL: func @sum_of_positives
// CHECK:         linalg.generic {{.*}} iterator_types = ["reduction"]
// CHECK:           %[[TERM:.*]] = arith.select
// CHECK-NEXT:      arith.addf %out, %[[TERM]]
func.func @sum_of_positives(%x: tensor<?xf32>, %n: index) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zero) -> f32 {
    %v = tensor.extract %x[%i] : tensor<?xf32>
    %positive = arith.cmpf ogt, %v, %zero : f32
    %more = arith.addf %sum, %v : f32
    %next = arith.select %positive, %more, %sum : f32
    scf.yield %next : f32
  }
  return %r : f32
}

// CHECK-LABEL: func @histogram
// CHECK:         memref.atomic_rmw addi
// CHECK:         bufferization.to_tensor %{{.*}} restrict writable
func.func @histogram(%x: tensor<?xindex>, %bins: tensor<8xi32>, %n: index) -> tensor<8xi32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1 : i32
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%t = %bins) -> tensor<8xi32> {
    %bin = tensor.extract %x[%i] : tensor<?xindex>
    %old = tensor.extract %t[%bin] : tensor<8xi32>
    %new = arith.addi %old, %one : i32
    %u = tensor.insert %new into %t[%bin] : tensor<8xi32>
    scf.yield %u : tensor<8xi32>
  }
  return %r : tensor<8xi32>
}

// CHECK-LABEL: func @body_with_a_tensor
// CHECK-NOT:     tensor.generate
// CHECK:         scf.forall (%{{.*}}) in (8)
// CHECK:           tensor.from_elements
func.func @body_with_a_tensor(%k: index) -> tensor<8xindex> {
  %r = tensor.generate {
  ^bb0(%i: index):
    %pair = tensor.from_elements %i, %k : tensor<2xindex>
    %v = tensor.extract %pair[%k] : tensor<2xindex>
    tensor.yield %v : index
  } : tensor<8xindex>
  return %r : tensor<8xindex>
}

// CHECK-LABEL: func @buffer
// CHECK:         scf.forall
// CHECK:         scf.for %
func.func @buffer(%n: index) -> tensor<?xindex> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %m = memref.alloc(%n) : memref<?xindex>
  scf.for %i = %c0 to %n step %c1 {
    memref.store %i, %m[%i] : memref<?xindex>
  }
  scf.for %i = %c1 to %n step %c1 {
    %before = arith.subi %i, %c1 : index
    %v = memref.load %m[%before] : memref<?xindex>
    memref.store %v, %m[%i] : memref<?xindex>
  }
  %t = bufferization.to_tensor %m restrict : memref<?xindex> to tensor<?xindex>
  return %t : tensor<?xindex>
}

// The call chooses whether each row gets a block or the whole GPU.
// CHECK-LABEL: func @rows_of_unknown_size
// CHECK:         scf.forall
func.func @rows_of_unknown_size(%x: tensor<?x?xf32>, %m: index, %n: index) -> tensor<?x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %m step %c1 iter_args(%t = %x) -> tensor<?x?xf32> {
    %row = tensor.extract_slice %t[%i, 0] [1, %n] [1, 1] : tensor<?x?xf32> to tensor<?xf32>
    %exp = math.exp %row : tensor<?xf32>
    %u = tensor.insert_slice %exp into %t[%i, 0] [1, %n] [1, 1] : tensor<?xf32> into tensor<?x?xf32>
    scf.yield %u : tensor<?x?xf32>
  }
  return %r : tensor<?x?xf32>
}

// CHECK-LABEL: func @few_rows_of_unknown_size
// CHECK-NOT:     scf.forall
func.func @few_rows_of_unknown_size(%x: tensor<4x?xf32>, %n: index) -> tensor<4x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %r = scf.for %i = %c0 to %c4 step %c1 iter_args(%t = %x) -> tensor<4x?xf32> {
    %row = tensor.extract_slice %t[%i, 0] [1, %n] [1, 1] : tensor<4x?xf32> to tensor<?xf32>
    %exp = math.exp %row : tensor<?xf32>
    %u = tensor.insert_slice %exp into %t[%i, 0] [1, %n] [1, 1] : tensor<?xf32> into tensor<4x?xf32>
    scf.yield %u : tensor<4x?xf32>
  }
  return %r : tensor<4x?xf32>
}

// CHECK-LABEL: func @pairs_by_a_second_counter
// CHECK:         scf.forall
// CHECK:           tensor.parallel_insert_slice {{.*}} [2] [1]
func.func @pairs_by_a_second_counter(%x: tensor<?xindex>, %n: index) -> tensor<?xindex> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%t = %x, %k = %c0) -> (tensor<?xindex>, index) {
    %odd = arith.addi %k, %c1 : index
    %u = tensor.insert %i into %t[%k] : tensor<?xindex>
    %v = tensor.insert %n into %u[%odd] : tensor<?xindex>
    %next = arith.addi %k, %c2 : index
    scf.yield %v, %next : tensor<?xindex>, index
  }
  return %r#0 : tensor<?xindex>
}
