// RUN: raddle-opt %s --raddle-place-barriers | FileCheck %s --implicit-check-not=gpu.barrier --implicit-check-not=nvvm.bar
// A second run adds nothing.
// RUN: raddle-opt %s --raddle-place-barriers --raddle-place-barriers | FileCheck %s --implicit-check-not=gpu.barrier --implicit-check-not=nvvm.bar

!row = memref<128xi32>
!grid = memref<4x32xi32>
#block = #gpu.block<x>
#warp = #gpu.warp<x>
#thread = #gpu.thread<x>

// CHECK-LABEL: func @other_warp
// CHECK:      memref.store
// CHECK:      gpu.barrier
// CHECK-NEXT: scf.forall
func.func @other_warp(%a: !row, %v: i32) {
  %c127 = arith.constant 127 : index
  scf.forall (%b) in (1) {
    scf.forall (%t) in (128) {
      memref.store %v, %a[%t] : !row
    } {mapping = [#thread]}
    scf.forall (%t) in (128) {
      %mirror = arith.subi %c127, %t : index
      %x = memref.load %a[%mirror] : !row
    } {mapping = [#thread]}
  } {mapping = [#block], raddle.threads = 128}
  return
}

// Each thread reads what it wrote, though in a forall of another shape, and
// though 64 threads take 128 iterations.
// CHECK-LABEL: func @same_thread
func.func @same_thread(%a: !row, %v: i32) {
  %c32 = arith.constant 32 : index
  scf.forall (%b) in (1) {
    scf.forall (%t) in (128) {
      memref.store %v, %a[%t] : !row
    } {mapping = [#thread]}
    scf.forall (%y, %x) in (4, 32) {
      %first = arith.muli %y, %c32 : index
      %i = arith.addi %first, %x : index
      %r = memref.load %a[%i] : !row
    } {mapping = [#gpu.thread<y>, #thread]}
  } {mapping = [#block], raddle.threads = 64}
  return
}

// CHECK-LABEL: func @same_warp
// CHECK:      memref.store
// CHECK:      nvvm.bar.warp.sync
// CHECK-NEXT: scf.forall
func.func @same_warp(%a: !grid, %v: i32) {
  %c31 = arith.constant 31 : index
  scf.forall (%b) in (1) {
    scf.forall (%y, %x) in (4, 32) {
      memref.store %v, %a[%y, %x] : !grid
    } {mapping = [#gpu.thread<y>, #thread]}
    scf.forall (%y, %x) in (4, 32) {
      %mirror = arith.subi %c31, %x : index
      %r = memref.load %a[%y, %mirror] : !grid
    } {mapping = [#gpu.thread<y>, #thread]}
  } {mapping = [#block], raddle.threads = 128}
  return
}

// The same indices, but the mapping gives them to other threads.
// CHECK-LABEL: func @swapped_mapping
// CHECK: gpu.barrier
func.func @swapped_mapping(%a: !grid, %v: i32) {
  scf.forall (%b) in (1) {
    scf.forall (%i, %j) in (4, 32) {
      memref.store %v, %a[%i, %j] : !grid
    } {mapping = [#gpu.thread<y>, #thread]}
    scf.forall (%i, %j) in (4, 32) {
      %r = memref.load %a[%i, %j] : !grid
    } {mapping = [#thread, #gpu.thread<y>]}
  } {mapping = [#block], raddle.threads = 128}
  return
}

// CHECK-LABEL: func @apart
func.func @apart(%a: !row, %other: !row, %v: i32, %k: index) {
  scf.forall (%b) in (1) {
    %high = memref.subview %a[64] [64] [1] : !row to memref<64xi32, strided<[1], offset: 64>>
    scf.forall (%t) in (64) {
      memref.store %v, %a[%t] : !row
      %r = memref.load %other[%k] : !row
    } {mapping = [#thread]}
    %s = memref.load %high[%k] : memref<64xi32, strided<[1], offset: 64>>
    %u = memref.load %other[%k] : !row
  } {mapping = [#block], raddle.threads = 64}
  return
}

// All must have read the element before one overwrites it.
// CHECK-LABEL: func @write_after_team_read
// CHECK:      memref.load
// CHECK-NEXT: gpu.barrier
func.func @write_after_team_read(%a: !row) {
  %c0 = arith.constant 0 : index
  scf.forall (%b) in (1) {
    %first = memref.load %a[%c0] : !row
    scf.forall (%t) in (128) {
      memref.store %first, %a[%t] : !row
    } {mapping = [#thread]}
  } {mapping = [#block], raddle.threads = 128}
  return
}

// The barrier that orders the trips also serves the write before the loop.
// CHECK-LABEL: func @across_trips
// CHECK:      scf.for %
// CHECK-NEXT:   gpu.barrier
// CHECK-NEXT:   scf.forall
// CHECK:        gpu.barrier
// CHECK-NEXT:   scf.forall
func.func @across_trips(%a: !row, %mail: !row, %n: index, %v: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c127 = arith.constant 127 : index
  scf.forall (%b) in (1) {
    scf.forall (%t) in (128) {
      memref.store %v, %a[%t] : !row
    } {mapping = [#thread]}
    scf.for %k = %c0 to %n step %c1 {
      scf.forall (%t) in (128) {
        %mirror = arith.subi %c127, %t : index
        %x = memref.load %a[%mirror] : !row
        memref.store %x, %mail[%t] : !row
      } {mapping = [#thread]}
      scf.forall (%t) in (128) {
        %x = memref.load %mail[%t] : !row
        memref.store %x, %a[%t] : !row
      } {mapping = [#thread]}
    }
  } {mapping = [#block], raddle.threads = 128}
  return
}

// Only the first trip needs a barrier, since each trip has a row of its own.
// CHECK-LABEL: func @before_the_loop
// CHECK:      gpu.barrier
// CHECK-NEXT: scf.for %
func.func @before_the_loop(%a: !row, %rows: memref<?x256xi32>, %n: index, %v: i32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.forall (%b) in (1) {
    scf.forall (%t) in (128) {
      memref.store %v, %a[%t] : !row
    } {mapping = [#thread]}
    scf.for %k = %c0 to %n step %c1 {
      scf.forall (%t) in (128) {
        %x = memref.load %a[%k] : !row
        %i = arith.addi %t, %k : index
        memref.store %x, %rows[%k, %i] : memref<?x256xi32>
      } {mapping = [#thread]}
    }
  } {mapping = [#block], raddle.threads = 128}
  return
}

// A barrier that a branch or a loop may skip orders nothing after it.
// CHECK-LABEL: func @may_be_skipped
// CHECK:      scf.if
// CHECK-NEXT:   gpu.barrier
// CHECK:      scf.for %
// CHECK-NEXT:   gpu.barrier
// CHECK-NEXT: }
// CHECK-NEXT: gpu.barrier
// CHECK-NEXT: memref.load
func.func @may_be_skipped(%a: !row, %n: index, %v: i32, %flag: i1) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.forall (%b) in (1) {
    scf.forall (%t) in (128) {
      memref.store %v, %a[%t] : !row
    } {mapping = [#thread]}
    scf.if %flag {
      gpu.barrier
    }
    scf.for %k = %c0 to %n step %c1 {
      gpu.barrier
    }
    %x = memref.load %a[%c0] : !row
  } {mapping = [#block], raddle.threads = 128}
  return
}

// The barrier stands outside the guard that only some threads pass.
// CHECK-LABEL: func @never_under_a_guard
// CHECK:      gpu.barrier
// CHECK-NEXT: scf.forall
// CHECK:        scf.if
func.func @never_under_a_guard(%a: !row, %v: i32, %k: index) {
  scf.forall (%b) in (1) {
    scf.forall (%t) in (128) {
      memref.store %v, %a[%t] : !row
    } {mapping = [#thread]}
    scf.forall (%t) in (128) {
      %few = arith.cmpi ult, %t, %k : index
      scf.if %few {
        %x = memref.load %a[%k] : !row
      }
    } {mapping = [#thread]}
  } {mapping = [#block], raddle.threads = 128}
  return
}

// CHECK-LABEL: func @while_loop
// CHECK:      scf.while
// CHECK-NEXT:   gpu.barrier
// CHECK:      } do {
// CHECK-NEXT:   gpu.barrier
func.func @while_loop(%a: !row, %v: i32) {
  %c0 = arith.constant 0 : index
  scf.forall (%b) in (1) {
    scf.while : () -> () {
      %x = memref.load %a[%c0] : !row
      %more = arith.cmpi ne, %x, %v : i32
      scf.condition(%more)
    } do {
      scf.forall (%t) in (128) {
        memref.store %v, %a[%t] : !row
      } {mapping = [#thread]}
      scf.yield
    }
  } {mapping = [#block], raddle.threads = 128}
  return
}

// Two buffers that a loop swaps are each other's in the next trip.
// CHECK-LABEL: func @swapped_buffers
// CHECK:      scf.for %
// CHECK-NEXT:   gpu.barrier
func.func @swapped_buffers(%a: !row, %other: !row, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c127 = arith.constant 127 : index
  scf.forall (%b) in (1) {
    %r:2 = scf.for %k = %c0 to %n step %c1 iter_args(%old = %a, %new = %other) -> (!row, !row) {
      scf.forall (%t) in (128) {
        %mirror = arith.subi %c127, %t : index
        %x = memref.load %old[%mirror] : !row
        memref.store %x, %new[%t] : !row
      } {mapping = [#thread]}
      scf.yield %new, %old : !row, !row
    }
  } {mapping = [#block], raddle.threads = 128}
  return
}

// Four warps take eight iterations, and each reuses its temporary.
// CHECK-LABEL: func @inside_a_warp
// CHECK:      scf.forall (%{{.*}}) in (8)
// CHECK:        nvvm.bar.warp.sync
// CHECK:        memref.store
// CHECK:        nvvm.bar.warp.sync
// CHECK-NEXT:   memref.load
func.func @inside_a_warp(%v: i32, %k: index) {
  scf.forall (%b) in (1) {
    scf.forall (%w) in (8) {
      %own = memref.alloc() : memref<32xi32>
      scf.forall (%lane) in (32) {
        memref.store %v, %own[%lane] : memref<32xi32>
      } {mapping = [#gpu.lane<x>]}
      %x = memref.load %own[%k] : memref<32xi32>
    } {mapping = [#warp]}
  } {mapping = [#block], raddle.threads = 128}
  return
}

// In 8 bits, t + 100 wraps, and the index comes down to the written elements.
// CHECK-LABEL: func @wrapping_index
// CHECK: gpu.barrier
func.func @wrapping_index(%a: memref<512xi32>, %v: i32) {
  %c100 = arith.constant 100 : i8
  %c156 = arith.constant 156 : index
  scf.forall (%b) in (1) {
    scf.forall (%t) in (100) {
      memref.store %v, %a[%t] : memref<512xi32>
    } {mapping = [#thread]}
    scf.forall (%t) in (128) {
      %narrow = arith.index_cast %t : index to i8
      %sum = arith.addi %narrow, %c100 : i8
      %wide = arith.index_cast %sum : i8 to index
      %i = arith.addi %wide, %c156 : index
      %x = memref.load %a[%i] : memref<512xi32>
    } {mapping = [#thread]}
  } {mapping = [#block], raddle.threads = 128}
  return
}

// A coresident forall orders its own accesses, and its barriers count.
// CHECK-LABEL: func @coresident
// CHECK:      memref.store
// CHECK-NEXT: gpu.barrier
func.func @coresident(%a: !row, %v: i32, %k: index) {
  scf.forall (%b) in (1) {
    scf.forall (%t) in (128) {
      memref.store %v, %a[%t] : !row
      gpu.barrier
    } {mapping = [#thread], raddle.coresident}
    %x = memref.load %a[%k] : !row
  } {mapping = [#block], raddle.threads = 128}
  return
}

// A vector covers the elements of other threads.
// CHECK-LABEL: func @flat_vectors
// CHECK:      vector.store
// CHECK:      nvvm.bar.warp.sync
// CHECK-NEXT: scf.forall
func.func @flat_vectors(%a: !grid, %v: vector<4xi32>) {
  %c4 = arith.constant 4 : index
  scf.forall (%b) in (1) {
    %flat = memref.reinterpret_cast %a to offset: [0], sizes: [128], strides: [1] : !grid to !row
    scf.forall (%t) in (8) {
      %i = arith.muli %t, %c4 : index
      vector.store %v, %flat[%i] : !row, vector<4xi32>
    } {mapping = [#thread]}
    scf.forall (%y, %x) in (4, 32) {
      %r = memref.load %a[%y, %x] : !grid
    } {mapping = [#gpu.thread<y>, #thread]}
  } {mapping = [#block], raddle.threads = 128}
  return
}
