// RUN: raddle-opt %s --raddle-fuse --raddle-verify-buffers --raddle-bufferize --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not=memref.copy --implicit-check-not=memref.alloc \
// RUN:       --implicit-check-not=memref.dealloc

!vec = tensor<8xf32>
!any = tensor<?xf32>

// CHECK-LABEL: func @only_read_after_the_join
// CHECK: %[[B:.*]] = memref.alloc
// CHECK: scf.if {{.*}} -> (memref<8xf32>)
// CHECK: memref.alloc() {{.*}}raddle.result
// CHECK: memref.dealloc %[[B]]
func.func @only_read_after_the_join(%p: i1, %x: !vec) -> !vec {
  %chosen = scf.if %p -> !vec {
    %new = arith.negf %x : !vec
    scf.yield %new : !vec
  } else {
    scf.yield %x : !vec
  }
  %r = arith.addf %chosen, %x : !vec
  return %r : !vec
}

// CHECK-LABEL: func @only_one_side_copies
// CHECK:      %[[R:.*]] = memref.alloc() {{.*}}raddle.result
// CHECK-NEXT: scf.if %arg0 {
// CHECK-NEXT:   raddle.fusion {{.*}} outs(%[[R]]
// CHECK:      } else {
// CHECK-NEXT:   memref.copy %arg1, %[[R]] {{.*}}"joined"
func.func @only_one_side_copies(%p: i1, %x: !vec) -> !vec {
  %chosen = scf.if %p -> !vec {
    %new = arith.negf %x : !vec
    scf.yield %new : !vec
  } else {
    scf.yield %x : !vec
  }
  return %chosen : !vec
}

// CHECK-LABEL: func @loop_in_place
// CHECK:     scf.for
// CHECK-NOT:   iter_args
// CHECK:       raddle.fusion ins(%arg0 : memref<8xf32>) outs(%arg0
func.func @loop_in_place(%x: !vec {bufferization.writable = true}, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%t = %x) -> !vec {
    %new = math.exp %t : !vec
    scf.yield %new : !vec
  }
  return %r : !vec
}

// Nothing below the write reads the old tensor, but the next trip does.
// CHECK-LABEL: func @read_by_the_next_trip
// CHECK: scf.for
// CHECK:   %[[B:.*]] = memref.alloc
// CHECK:   memref.copy %arg0, %[[B]] {{.*}}"read-again"
// CHECK:   memref.dealloc %[[B]]
func.func @read_by_the_next_trip(%x: !vec {bufferization.writable = true}, %sum: !vec {bufferization.writable = true},
                                 %f: f32, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%t = %sum) -> !vec {
    %marked = tensor.insert %f into %x[%i] : !vec
    %new = arith.addf %t, %marked : !vec
    scf.yield %new : !vec
  }
  return %r : !vec
}

// Each trip replaces the same element, so one copy serves them all.
// CHECK-LABEL: func @copy_is_hoisted
// CHECK: memref.alloc
// CHECK: memref.copy {{.*}}"read-only"
// CHECK: scf.for
// CHECK: memref.dealloc
func.func @copy_is_hoisted(%x: !vec, %sum: !vec {bufferization.writable = true}, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%t = %sum) -> !vec {
    %f = tensor.extract %t[%c1] : !vec
    %marked = tensor.insert %f into %x[%c0] : !vec
    %new = arith.addf %t, %marked : !vec
    scf.yield %new : !vec
  }
  return %r : !vec
}

// CHECK-LABEL: func @swapped_arguments
// CHECK: scf.for {{.*}} iter_args(%[[A:.*]] = %arg0, %[[B:.*]] = %arg1)
// CHECK:   raddle.fusion {{.*}} outs(%[[A]]
// CHECK:   scf.yield %[[B]], %[[A]]
func.func @swapped_arguments(%x: !vec {bufferization.writable = true}, %y: !vec {bufferization.writable = true},
                             %n: index) -> (!vec, !vec) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x, %b = %y) -> (!vec, !vec) {
    %new = arith.subf %a, %b : !vec
    scf.yield %b, %new : !vec, !vec
  }
  return %r#0, %r#1 : !vec, !vec
}

// The buffer that is left over may be the argument.
// CHECK-LABEL: func @spare_buffer
// CHECK: %[[S:.*]] = memref.alloc
// CHECK: %[[R:.*]]:2 = scf.for {{.*}} iter_args(%[[OLD:.*]] = %arg0, %[[NEW:.*]] = %[[S]])
// CHECK:   scf.yield %[[NEW]], %[[OLD]]
// CHECK: memref.extract_aligned_pointer_as_index
// CHECK: scf.if
// CHECK:   memref.dealloc %[[R]]#1
func.func @spare_buffer(%x: !vec {bufferization.writable = true}, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c7 = arith.constant 7 : index
  %r = scf.for %trip = %c0 to %n step %c1 iter_args(%t = %x) -> !vec {
    %new = tensor.generate {
    ^bb0(%i: index):
      %mirror = arith.subi %c7, %i : index
      %f = tensor.extract %t[%mirror] : !vec
      tensor.yield %f : f32
    } : !vec
    scf.yield %new : !vec
  }
  return %r : !vec
}

// The first trip reads the argument, which is copied only if there is none.
// CHECK-LABEL: func @growing
// CHECK:      memref.alloc
// CHECK:      scf.if
// CHECK-NEXT:   memref.copy %arg0
// CHECK:      scf.for {{.*}} iter_args(%[[OLD:.*]] = %
// CHECK:        memref.alloc
// CHECK:        memref.dealloc %[[OLD]]
func.func @growing(%x: !any, %n: index) -> !any {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %trip = %c0 to %n step %c1 iter_args(%t = %x) -> !any {
    %negated = arith.negf %t : !any
    %longer = tensor.concat dim(0) %negated, %x : (!any, !any) -> !any
    scf.yield %longer : !any
  }
  return %r : !any
}

// CHECK-LABEL: func @while_in_place
// CHECK: scf.while ({{.*}}) : (index) -> index
func.func @while_in_place(%x: !vec {bufferization.writable = true}, %n: index) -> !vec {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:2 = scf.while (%left = %n, %t = %x) : (index, !vec) -> (index, !vec) {
    %new = math.exp %t : !vec
    %more = arith.cmpi ne, %left, %c0 : index
    scf.condition(%more) %left, %new : index, !vec
  } do {
  ^bb0(%left: index, %t: !vec):
    %less = arith.shrui %left, %c1 : index
    %new = arith.negf %t : !vec
    scf.yield %less, %new : index, !vec
  }
  return %r#1 : !vec
}
