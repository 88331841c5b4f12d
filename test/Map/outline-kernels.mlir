// RUN: raddle-opt %s --split-input-file --raddle-distribute-foralls --raddle-outline-kernels --cse | FileCheck %s

// A schedule's grid becomes straight code. The host checks a dynamic count.
// CHECK-LABEL: func @generated
// CHECK-SAME:    (%[[X:.*]]: memref<?xf32>, %[[N:.*]]: index)
// CHECK:       cf.assert {{.*}} "this operation is too large for one launch"
// CHECK:       %[[ANY:.*]] = arith.cmpi sgt, %[[N]], %c0
// CHECK:       scf.if %[[ANY]]
// CHECK:       gpu.launch_func @kernels::@fill blocks in (%[[N]], %c1, %c1) threads in (%c128, %c1, %c1) args(%[[X]] : memref<?xf32>)
// CHECK:       gpu.func @fill
// CHECK-SAME:    known_block_size = array<i32: 128, 1, 1>
// CHECK-NOT:   scf.
// CHECK:       %[[B:.*]] = gpu.block_id x upper_bound 2147483647
// CHECK-NOT:   scf.
// CHECK:       %[[T:.*]] = gpu.thread_id x upper_bound 128
// CHECK-NEXT:  %[[FIRST:.*]] = arith.muli %[[B]], %c128
// CHECK-NEXT:  %[[I:.*]] = arith.addi %[[FIRST]], %[[T]]
// CHECK-NEXT:  memref.store %cst, %arg0[%[[I]]]
// CHECK-NEXT:  gpu.return
func.func @generated(%x: memref<?xf32>, %n: index) {
  %c128 = arith.constant 128 : index
  %zero = arith.constant 0.0 : f32
  scf.forall (%b) in (%n) {
    scf.forall (%t) in (128) {
      %first = arith.muli %b, %c128 : index
      %i = arith.addi %first, %t : index
      memref.store %zero, %x[%i] : memref<?xf32>
    } {mapping = [#gpu.thread<linear_dim_0>], raddle.coresident}
  } {mapping = [#gpu.block<linear_dim_0>], raddle.threads = 128, raddle.name = "fill"}
  return
}

// -----

// A user's forall may have any number of iterations, so the host loops.
// CHECK-LABEL: func @any_count
// CHECK-SAME:    %[[N:[^:]*]]: index)
// CHECK:       scf.for %[[FIRST:.*]] = %c0 to %[[N]] step %c2147483647
// CHECK:       %[[BLOCKS:.*]] = arith.minsi
// CHECK:       gpu.launch_func @kernels::@any_count_line7 blocks in (%[[BLOCKS]],
// CHECK-SAME:    args(%[[FIRST]] : index
func.func @any_count(%x: memref<?xindex>, %n: index) {
  scf.forall (%b) in (%n) {
    scf.forall (%t) in (1) {
      memref.store %b, %x[%b] : memref<?xindex>
    } {mapping = [#gpu.thread<x>]}
  } {mapping = [#gpu.block<y>], raddle.threads = 32} loc("user.mlir":7:3)
  return
}

// -----

// The axis mapped to x moves fastest, and a small grid is divided in 32 bits.
// CHECK-LABEL: func @two_axes
// CHECK-NOT:   scf.
// CHECK:       gpu.launch_func {{.*}} blocks in (%c20,
// CHECK:       %[[B:.*]] = gpu.block_id x upper_bound 20
// CHECK:       %[[NARROW:.*]] = arith.index_castui %[[B]] : index to i32
// CHECK:       arith.remui %[[NARROW]], %c4_i32
// CHECK:       arith.divui %[[NARROW]], %c4_i32
func.func @two_axes(%x: memref<16x5xindex>) {
  scf.forall (%i, %j) = (3, 0) to (13, 5) step (3, 1) {
    scf.forall (%t) in (1) {
      memref.store %i, %x[%i, %j] : memref<16x5xindex>
    } {mapping = [#gpu.thread<x>]}
  } {mapping = [#gpu.block<x>, #gpu.block<y>], raddle.threads = 32}
  return
}

// -----

// Two windows of one buffer are one argument. Names are distinct identifiers.
// CHECK-LABEL: func @views_and_names
// CHECK:       gpu.func @a_b(%{{[^:]*}}: memref<64xf32>) kernel
// CHECK-COUNT-2: memref.subview
// CHECK:       gpu.func @a_b_2() kernel
// CHECK:       gpu.func @kernel2d() kernel

func.func @views_and_names(%x: memref<64xf32>) {
  %low = memref.subview %x[0] [32] [1] : memref<64xf32> to memref<32xf32, strided<[1]>>
  %high = memref.subview %x[32] [32] [1] : memref<64xf32> to memref<32xf32, strided<[1], offset: 32>>
  scf.forall (%b) in (1) {
    scf.forall (%t) in (32) {
      %value = memref.load %low[%t] : memref<32xf32, strided<[1]>>
      memref.store %value, %high[%t] : memref<32xf32, strided<[1], offset: 32>>
    } {mapping = [#gpu.thread<x>]}
  } {mapping = [#gpu.block<x>], raddle.threads = 32, raddle.name = "a.b"}
  scf.forall (%b) in (1) {
  } {mapping = [#gpu.block<x>], raddle.threads = 32, raddle.name = "a\"b"}
  scf.forall (%b) in (1) {
  } {mapping = [#gpu.block<x>], raddle.threads = 32, raddle.name = "2d"}
  return
}

// -----

// CHECK-LABEL: func @shared_memory
// CHECK:       gpu.launch_func {{.*}} dynamic_shared_memory_size %c65536_i32
// CHECK:       gpu.dynamic_shared_memory {alignment = 128 : i64}
func.func @shared_memory() {
  %bytes = arith.constant 65536 : index
  scf.forall (%b) in (1) {
    %memory = memref.alloc(%bytes) {alignment = 128} : memref<?xi8, #gpu.address_space<workgroup>>
    scf.forall (%t) in (32) {
      %zero = arith.constant 0 : i8
      memref.store %zero, %memory[%t] : memref<?xi8, #gpu.address_space<workgroup>>
    } {mapping = [#gpu.thread<x>]}
  } {mapping = [#gpu.block<x>], raddle.threads = 32}
  return
}
