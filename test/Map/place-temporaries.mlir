// RUN: raddle-opt %s --raddle-place-temporaries --raddle-place-barriers --verify-diagnostics --split-input-file | FileCheck %s

// A block's buffer is shared, a warp has a slice, and a thread has registers.
// CHECK-LABEL: func @by_owner
// CHECK:     %[[SHARED:.*]] = memref.alloc(%c1536) {alignment = 16 : i64} : memref<?xi8, #gpu.address_space<workgroup>>
// CHECK:     memref.alloca() {alignment = 16 : i64} : memref<8xf32>
// CHECK:     memref.view %[[SHARED]]{{.*}} {raddle.span = array<i64: 0, 1024>} {{.*}} to memref<256xf32, #gpu.address_space<workgroup>>
// CHECK:     scf.forall (%{{.*}}) in (4)
// CHECK:       gpu.thread_id
// CHECK:       memref.view %[[SHARED]]{{.*}} {raddle.span = array<i64: 1024, 1536>}
// CHECK-NOT: memref.alloc
func.func @by_owner() {
  scf.forall (%b) in (8) {
    %all = memref.alloc() : memref<256xf32>
    scf.forall (%w) in (4) {
      %warp = memref.alloc() : memref<32xf32>
      scf.forall (%lane) in (32) {
        %own = memref.alloc() : memref<8xf32>
      } {mapping = [#gpu.lane<x>]}
    } {mapping = [#gpu.warp<x>]}
  } {mapping = [#gpu.block<x>], raddle.threads = 128}
  return
}

// -----

// The second buffer takes the bytes of the first, so it must wait for it.
// CHECK-LABEL: func @reuse
// CHECK:      memref.alloc(%c65536)
// CHECK-COUNT-2: raddle.span = array<i64: 0, 65536>
// CHECK:      memref.load
// CHECK:      gpu.barrier
// CHECK-NEXT: scf.forall
func.func @reuse(%k: index, %v: i8) {
  scf.forall (%b) in (8) {
    %first = memref.alloc() : memref<16384xf32>
    %second = memref.alloc() : memref<65536xi8>
    %x = memref.load %first[%k] : memref<16384xf32>
    scf.forall (%t) in (128) {
      memref.store %v, %second[%t] : memref<65536xi8>
    } {mapping = [#gpu.thread<x>]}
  } {mapping = [#gpu.block<x>], raddle.threads = 128}
  return
}

// -----

// A buffer that the next trip reads lives through the whole loop.
// CHECK-LABEL: func @live_across_trips
// CHECK: raddle.span = array<i64: 0, 16384>
// CHECK: raddle.span = array<i64: 16384, 32768>
func.func @live_across_trips(%n: index, %v: f32) {
  %c1 = arith.constant 1 : index
  scf.forall (%b) in (8) {
    %kept = memref.alloc() : memref<4096xf32>
    scf.for %k = %c1 to %n step %c1 {
      %x = memref.load %kept[%k] : memref<4096xf32>
      %brief = memref.alloc() : memref<4096xf32>
      %y = memref.load %brief[%k] : memref<4096xf32>
    }
  } {mapping = [#gpu.block<x>], raddle.threads = 32}
  return
}

// -----

// Small buffers are not worth a barrier. Alignment is 16 bytes, or as asked.
// CHECK-LABEL: func @alignment
// CHECK: {alignment = 128 : i64}
// CHECK: raddle.span = array<i64: 128, 144>
// CHECK: raddle.span = array<i64: 0, 128>
func.func @alignment() {
  scf.forall (%b) in (8) {
    %flags = memref.alloc() : memref<3xi1>
    %aligned = memref.alloc() {alignment = 128} : memref<5xf16>
  } {mapping = [#gpu.block<x>], raddle.threads = 32}
  return
}

// -----

// CHECK-LABEL: func @bounded_by_a_minimum
// CHECK: memref.view {{.*}} {raddle.span = array<i64: 0, 1024>} {{.*}} to memref<?x32xf32, #gpu.address_space<workgroup>>
func.func @bounded_by_a_minimum(%n: index) {
  %c8 = arith.constant 8 : index
  scf.forall (%top) = (0) to (%n) step (8) {
    %next = arith.addi %top, %c8 : index
    %bottom = arith.minsi %next, %n : index
    %height = arith.subi %bottom, %top : index
    %tile = memref.alloc(%height) : memref<?x32xf32>
  } {mapping = [#gpu.block<x>], raddle.threads = 32}
  return
}

// -----

// The host works out the size. The blocks loop, and each reuses its slot.
// CHECK-LABEL: func @scratch
// CHECK-NOT:  cf.assert
// CHECK:      %[[AREA:.*]] = memref.alloc(%{{.*}}) : memref<?xi8>
// CHECK-NEXT: scf.forall (%[[BLOCK:.*]]) in (%[[BLOCKS:.*]]) {
// CHECK:        scf.for %{{.*}} = %[[BLOCK]] to %{{.*}} step %[[BLOCKS]] {
// CHECK-NEXT:     gpu.barrier
// CHECK:          memref.view %[[AREA]]
// CHECK:      memref.dealloc %[[AREA]]
func.func @scratch(%n: index, %v: f32) {
  scf.forall (%b) in (%n) {
    %prefix = memref.alloc(%b) : memref<?xf32>
    scf.forall (%t) in (%b) {
      memref.store %v, %prefix[%t] : memref<?xf32>
    } {mapping = [#gpu.thread<x>]}
    %x = memref.load %prefix[%n] : memref<?xf32>
  } {mapping = [#gpu.block<x>], raddle.threads = 64}
  return
}

// -----

// CHECK-LABEL: func @size_from_memory
// CHECK: memref.load
// CHECK: cf.assert {{.*}} "this temporary is larger than the room set aside for it
func.func @size_from_memory(%sizes: memref<8xindex>) {
  scf.forall (%b) in (8) {
    %size = memref.load %sizes[%b] : memref<8xindex>
    %buffer = memref.alloc(%size) : memref<?xf32>
  } {mapping = [#gpu.block<x>], raddle.threads = 64}
  return
}

// -----

// The new buffer must not be the one that the loop still carries.
// CHECK-LABEL: func @carried
// CHECK: scf.for {{.*}} iter_args(%[[OLD:.*]] = %
// CHECK:   memref.extract_aligned_pointer_as_index %[[OLD]]
// CHECK:   %[[NEW:.*]] = arith.select
// CHECK:   scf.yield %[[NEW]]
func.func @carried(%a: memref<64xf32>, %n: index) {
  %c1 = arith.constant 1 : index
  scf.forall (%b) in (1) {
    %r = scf.for %k = %c1 to %n step %c1 iter_args(%old = %a) -> memref<64xf32> {
      %new = memref.alloc() : memref<64xf32>
      scf.yield %new : memref<64xf32>
    }
  } {mapping = [#gpu.block<x>], raddle.threads = 64}
  return
}

// -----

module attributes {raddle.target = "sm_80"} {
  // CHECK-LABEL: func @just_fits
  // CHECK: memref.alloc(%c101376)
  func.func @just_fits() {
    scf.forall (%b) in (1) {
      %all = memref.alloc() : memref<101376xi8, #gpu.address_space<workgroup>>
    } {mapping = [#gpu.block<x>], raddle.threads = 32}
    return
  }

  // CHECK-LABEL: func @size_known_to_the_host
  // CHECK: cf.assert {{.*}} more than the 101376 bytes
  // CHECK: scf.forall
  func.func @size_known_to_the_host(%n: index) {
    scf.forall (%b) in (1) {
      %all = memref.alloc(%n) : memref<?xf32, #gpu.address_space<workgroup>>
    } {mapping = [#gpu.block<x>], raddle.threads = 32}
    return
  }
}

// -----

module attributes {raddle.target = "sm_80"} {
  func.func @one_byte_over() {
    scf.forall (%b) in (1) {
      // expected-error @below {{each block needs 101392 bytes of workgroup memory, but sm_80 allows 101376}}
      %all = memref.alloc() : memref<101377xi8, #gpu.address_space<workgroup>>
    } {mapping = [#gpu.block<x>], raddle.threads = 32}
    return
  }
}
