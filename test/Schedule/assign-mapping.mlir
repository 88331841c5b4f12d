// RUN: raddle-opt %s --raddle-assign-mapping | FileCheck %s

!mat = memref<64x512xindex>
!row = memref<512xindex, strided<[1], offset: ?>>

// CHECK-LABEL: func @elements
// CHECK: scf.forall (%{{.*}}) in (256)
// CHECK:   scf.forall (%{{.*}}) in (128)
// CHECK:     %[[FAST:.*]] = arith.remui %{{.*}}, %c512_i32
// CHECK:   } {mapping = [#gpu.thread<linear_dim_0>]}
// CHECK: } {mapping = [#gpu.block<linear_dim_0>], raddle.threads = 128
func.func @elements(%a: !mat) {
  scf.forall (%i, %j) in (64, 512) {
    memref.store %i, %a[%i, %j] : !mat
  }
  return
}

// The axis that indexes adjacent elements moves fastest, wherever it stands.
// CHECK-LABEL: func @first_axis_is_adjacent
// CHECK: arith.remui %{{.*}}, %c512_i32
func.func @first_axis_is_adjacent(%a: !mat) {
  scf.forall (%j, %i) in (512, 64) {
    memref.store %i, %a[%i, %j] : !mat
  }
  return
}

// A rectangular nest is one space, even with a load between the two.
// CHECK-LABEL: func @nest
// CHECK: scf.forall (%{{.*}}) in (256)
// CHECK:   scf.forall (%{{.*}}) in (128)
// CHECK-NOT: scf.for
// CHECK:     memref.load
func.func @nest(%a: !mat, %scales: memref<64xindex>) {
  scf.forall (%i) in (64) {
    %scale = memref.load %scales[%i] : memref<64xindex>
    scf.forall (%j) in (512) {
      memref.store %scale, %a[%i, %j] : !mat
    }
  }
  return
}

// This load must be over before the inner forall writes.
// CHECK-LABEL: func @nest_reads_its_row
// CHECK:      scf.forall (%{{.*}}) in (64)
// CHECK-NEXT:   memref.load
// CHECK-NEXT:   scf.forall (%{{.*}}) in (512)
// CHECK:      raddle.threads = 512
func.func @nest_reads_its_row(%a: !mat, %k: index) {
  scf.forall (%i) in (64) {
    %x = memref.load %a[%i, %k] : !mat
    scf.forall (%j) in (512) {
      memref.store %x, %a[%i, %j] : !mat
    }
  }
  return
}

// CHECK-LABEL: func @by_width
func.func @by_width(%a: !mat, %b: !mat) {
  // CHECK: memref.copy
  // CHECK-NEXT: #gpu.thread
  scf.forall (%i) in (64) {
    %from = memref.subview %a[%i, 0] [1, 4] [1, 1] : !mat to memref<4xindex, strided<[1], offset: ?>>
    %to = memref.subview %b[%i, 0] [1, 4] [1, 1] : !mat to memref<4xindex, strided<[1], offset: ?>>
    memref.copy %from, %to : memref<4xindex, strided<[1], offset: ?>> to memref<4xindex, strided<[1], offset: ?>>
  }
  // CHECK: memref.copy
  // CHECK-NEXT: #gpu.warp
  scf.forall (%i) in (64) {
    %from = memref.subview %a[%i, 0] [1, 96] [1, 1] : !mat to memref<96xindex, strided<[1], offset: ?>>
    %to = memref.subview %b[%i, 0] [1, 96] [1, 1] : !mat to memref<96xindex, strided<[1], offset: ?>>
    memref.copy %from, %to : memref<96xindex, strided<[1], offset: ?>> to memref<96xindex, strided<[1], offset: ?>>
  }
  // CHECK: memref.copy
  // CHECK-NEXT: {mapping = [#gpu.block<linear_dim_0>], raddle.threads = 128
  scf.forall (%i) in (64) {
    %from = memref.subview %a[%i, 0] [1, 512] [1, 1] : !mat to !row
    %to = memref.subview %b[%i, 0] [1, 512] [1, 1] : !mat to !row
    memref.copy %from, %to : !row to !row
  }
  return
}

// The block fits the widest forall, x stays fastest, and a thread only loops.
// CHECK-LABEL: func @mapped
// CHECK: scf.forall (%{{.*}}, %{{.*}}) in (5, 9)
// CHECK:   scf.for %
// CHECK: } {mapping = [#gpu.thread<linear_dim_0>, #gpu.thread<linear_dim_1>]}
// CHECK: } {mapping = [#gpu.warp<linear_dim_0>]}
// CHECK: raddle.threads = 96
func.func @mapped(%a: !mat) {
  scf.forall (%b) in (1) {
    scf.forall (%x, %y) in (5, 9) {
      scf.forall (%k) in (2) {
        memref.store %k, %a[%y, %x] : !mat
      }
    } {mapping = [#gpu.thread<x>, #gpu.thread<y>]}
    scf.forall (%w) in (3) {
    } {mapping = [#gpu.warp<x>]}
  } {mapping = [#gpu.block<x>]}
  return
}

// CHECK-LABEL: func @two_levels_in_one
// CHECK: scf.forall (%{{.*}}) in (64)
// CHECK:   scf.forall (%{{.*}}) in (512)
// CHECK: raddle.threads = 512
func.func @two_levels_in_one(%a: !mat) {
  scf.forall (%j, %i) in (512, 64) {
    memref.store %i, %a[%i, %j] : !mat
  } {mapping = [#gpu.thread<x>, #gpu.block<x>]}
  return
}

// CHECK-LABEL: func @blocks_in_blocks
// CHECK: scf.forall (%{{.*}}, %{{.*}}) in (64, 512)
// CHECK: } {mapping = [#gpu.block<linear_dim_1>, #gpu.block<linear_dim_0>], raddle.threads = 32
func.func @blocks_in_blocks(%a: !mat) {
  scf.forall (%i) in (64) {
    scf.forall (%j) in (512) {
      memref.store %i, %a[%i, %j] : !mat
    } {mapping = [#gpu.block<x>]}
  } {mapping = [#gpu.block<y>]}
  return
}

// A few wide iterations are a loop of launches, and many are one launch.
// CHECK-LABEL: func @few_and_wide
// CHECK: scf.if
// CHECK:   scf.for %
// CHECK:     memref.alloc
// CHECK:     scf.forall (%{{.*}}) in (4096)
// CHECK:     memref.dealloc
// CHECK: } else {
// CHECK:   scf.forall (%{{.*}}) in (%
// CHECK:     memref.alloc
// CHECK-NOT: memref.dealloc
func.func @few_and_wide(%n: index) {
  scf.forall (%i) in (%n) {
    %buffer = memref.alloc() : memref<1048576xindex>
    scf.forall (%j) in (1048576) {
      memref.store %i, %buffer[%j] : memref<1048576xindex>
    }
  }
  return
}
