// RUN: raddle-opt %s --raddle-fuse --raddle-verify-buffers --raddle-bufferize --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=memref.copy --implicit-check-not=memref.alloc \
// RUN:       --implicit-check-not=memref.dealloc

!grid = tensor<4x8xf32>
!row = tensor<8xf32>
!half = tensor<4xf32>

// CHECK-LABEL: func @tiles_of_tiles
// CHECK: %[[R:.*]] = memref.alloc
// CHECK: scf.forall
// CHECK:   %[[ROW:.*]] = memref.subview %[[R]]
// CHECK:   scf.forall
// CHECK:     %[[HALF:.*]] = memref.subview %[[ROW]]
// CHECK:     raddle.fusion {{.*}} outs(%[[HALF]]
func.func @tiles_of_tiles(%x: !grid) -> !grid {
  %empty = tensor.empty() : !grid
  %r = scf.forall (%i) in (4) shared_outs(%out = %empty) -> !grid {
    %scratch = tensor.empty() : !row
    %row = scf.forall (%j) = (0) to (8) step (4) shared_outs(%partial = %scratch) -> !row {
      %old = tensor.extract_slice %x[%i, %j] [1, 4] [1, 1] : !grid to !half
      %new = arith.negf %old : !half
      scf.forall.in_parallel {
        tensor.parallel_insert_slice %new into %partial[%j] [4] [1] : !half into !row
      }
    }
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %row into %out[%i, 0] [1, 8] [1, 1] : !row into !grid
    }
  }
  return %r : !grid
}

// CHECK-LABEL: func @reads_its_own_row_of_the_old_tensor
// CHECK: return %arg0
func.func @reads_its_own_row_of_the_old_tensor(%x: !grid {bufferization.writable = true}) -> !grid {
  %r = scf.forall (%i) in (3) shared_outs(%out = %x) -> !grid {
    %old = tensor.extract_slice %x[%i, 0] [1, 8] [1, 1] : !grid to !row
    %new = arith.negf %old : !row
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %new into %out[%i, 0] [1, 8] [1, 1] : !row into !grid
    }
  }
  return %r : !grid
}

// CHECK-LABEL: func @reads_the_next_row_of_the_output
// CHECK: memref.alloc
// CHECK: memref.copy {{.*}}"read-again"
// CHECK: scf.forall
// CHECK:   memref.subview %arg0
func.func @reads_the_next_row_of_the_output(%x: !grid {bufferization.writable = true}) -> !grid {
  %c1 = arith.constant 1 : index
  %r = scf.forall (%i) in (3) shared_outs(%out = %x) -> !grid {
    %next = arith.addi %i, %c1 : index
    %old = tensor.extract_slice %out[%next, 0] [1, 8] [1, 1] : !grid to !row
    %new = arith.negf %old : !row
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %new into %out[%i, 0] [1, 8] [1, 1] : !row into !grid
    }
  }
  return %r : !grid
}

// CHECK-LABEL: func @replaces_every_row
// CHECK: memref.alloc
// CHECK: scf.forall
// CHECK:   memref.subview %arg0
func.func @replaces_every_row(%x: !grid) -> !grid {
  %r = scf.forall (%i) in (4) shared_outs(%out = %x) -> !grid {
    %old = tensor.extract_slice %out[%i, 0] [1, 8] [1, 1] : !grid to !row
    %new = arith.negf %old : !row
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %new into %out[%i, 0] [1, 8] [1, 1] : !row into !grid
    }
  }
  return %r : !grid
}

// CHECK-LABEL: func @updates_what_all_can_see
// CHECK: memref.alloc
// CHECK: scf.forall
// CHECK:   memref.copy %arg0, {{.*}}"shared"
func.func @updates_what_all_can_see(%x: !row {bufferization.writable = true}, %f: f32) -> !grid {
  %empty = tensor.empty() : !grid
  %r = scf.forall (%i) in (4) shared_outs(%out = %empty) -> !grid {
    %new = tensor.insert %f into %x[%i] : !row
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %new into %out[%i, 0] [1, 8] [1, 1] : !row into !grid
    }
  }
  return %r : !grid
}

// CHECK-LABEL: func @memory_space_is_kept
// CHECK: memref.alloc
// CHECK: scf.forall
// CHECK:   memref.alloc() {{.*}} : memref<8xf32, #gpu.address_space<workgroup>>
// CHECK:   memref.copy {{.*}}"inserted"
func.func @memory_space_is_kept(%x: !row) -> !grid {
  %empty = tensor.empty() : !grid
  %r = scf.forall (%i) in (4) shared_outs(%out = %empty) -> !grid {
    %tile = bufferization.alloc_tensor() {memory_space = #gpu.address_space<workgroup>} : !row
    %new = linalg.negf ins(%x : !row) outs(%tile : !row) -> !row
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %new into %out[%i, 0] [1, 8] [1, 1] : !row into !grid
    }
  }
  return %r : !grid
}

// CHECK-LABEL: func @updates_own_row_of_the_whole
// CHECK: scf.forall (%[[I:.*]]) in
// CHECK:   %[[ROW:.*]] = memref.subview %arg0[%[[I]], 0] [1, 8]
// CHECK:   scf.for
// CHECK:     memref.store {{.*}}, %[[ROW]]
func.func @updates_own_row_of_the_whole(%x: !grid {bufferization.writable = true}) -> !grid {
  %c1 = arith.constant 1 : index
  %c8 = arith.constant 8 : index
  %r = scf.forall (%i) in (4) shared_outs(%out = %x) -> !grid {
    %all = scf.for %j = %c1 to %c8 step %c1 iter_args(%t = %out) -> !grid {
      %k = arith.subi %j, %c1 : index
      %left = tensor.extract %t[%i, %k] : !grid
      %next = tensor.insert %left into %t[%i, %j] : !grid
      scf.yield %next : !grid
    }
    %new = tensor.extract_slice %all[%i, 0] [1, 8] [1, 1] : !grid to !row
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %new into %out[%i, 0] [1, 8] [1, 1] : !row into !grid
    }
  }
  return %r : !grid
}

// CHECK-LABEL: func @updates_one_row_that_all_can_see
// CHECK: memref.alloc
// CHECK: scf.forall
// CHECK:   memref.copy {{.*}}"read-only"{{.*}} : memref<1x8xf32,
func.func @updates_one_row_that_all_can_see(%x: !grid, %f: f32) -> !grid {
  %c2 = arith.constant 2 : index
  %empty = tensor.empty() : !grid
  %r = scf.forall (%i) in (4) shared_outs(%out = %empty) -> !grid {
    %all = tensor.insert %f into %x[%c2, %i] : !grid
    %new = tensor.extract_slice %all[2, 0] [1, 8] [1, 1] : !grid to !row
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %new into %out[%i, 0] [1, 8] [1, 1] : !row into !grid
    }
  }
  return %r : !grid
}
