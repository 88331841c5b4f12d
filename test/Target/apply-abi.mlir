// RUN: raddle-opt %s --split-input-file --verify-diagnostics --raddle-apply-abi | FileCheck %s --implicit-check-not=memref.

// CHECK: raddle.entry = {name = "window", type = (memref<?x?xui8>, index) -> (), writable = array<i1: true, false>}
!window = memref<?xi8, strided<[?], offset: ?>>
module attributes {gpu.container_module} {
gpu.module @kernels {
  // The offset and the stride are parameters. The extent is not.
  // CHECK:      gpu.func @clear(%[[BASE:.*]]: !llvm.ptr, %[[OFFSET:.*]]: index, %[[STRIDE:.*]]: index)
  // CHECK:      %[[STEP:.*]] = arith.muli %{{.*}}, %[[STRIDE]]
  // CHECK-NEXT: arith.addi %[[OFFSET]], %[[STEP]]
  // CHECK:      llvm.getelementptr inbounds %[[BASE]]
  gpu.func @clear(%column: !window) kernel {
    %i = gpu.thread_id x
    %zero = arith.constant 0 : i8
    memref.store %zero, %column[%i] : !window
    gpu.return
  }
}
// CHECK:         llvm.func @raddle.entry(%{{.*}}: !llvm.ptr)
// CHECK-COUNT-12: llvm.store
// CHECK-NEXT:    llvm.call @raddle.import.raddle_launch
func.func @window(%x: memref<?x?xi8> {bufferization.writable = true, raddle.unsigned}, %j: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = memref.dim %x, %c0 : memref<?x?xi8>
  %column = memref.subview %x[0, %j] [%rows, 1] [1, 1] : memref<?x?xi8> to !window
  gpu.launch_func @kernels::@clear blocks in (%c1, %c1, %c1) threads in (%rows, %c1, %c1) args(%column : !window)
  return
}
}

// -----

// The runtime replays launches whose words are equal, so a narrow one has no stale bits.
// CHECK-LABEL: gpu.func @narrow(
// CHECK:      llvm.func @raddle.entry(
// CHECK:      %[[ZERO:.*]] = llvm.mlir.constant(0 : i64)
// CHECK:      %[[X:.*]] = llvm.load %{{.*}} -> f32
// CHECK-COUNT-9: llvm.store
// CHECK-NEXT: llvm.store %[[ZERO]], %[[WORD:.*]] : i64
// CHECK-NEXT: llvm.store %[[X]], %[[WORD]] : f32
module attributes {gpu.container_module, raddle.target = "sm_80"} {
gpu.module @kernels {
  gpu.func @narrow(%x: f32, %y: memref<f32>) kernel {
    memref.store %x, %y[] : memref<f32>
    gpu.return
  }
}
func.func @launch(%x: f32, %y: memref<f32>) {
  %c1 = arith.constant 1 : index
  gpu.launch_func @kernels::@narrow blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1)
      args(%x : f32, %y : memref<f32>)
  return
}
}

// -----

// Equal constants are kept once, and unused ones not at all. Both reads share a wait.
// CHECK:         raddle.constants = [dense<[1, 2]> : tensor<2xi32>]
// CHECK:         llvm.func @raddle.entry
// CHECK-COUNT-2: llvm.call @raddle.import.raddle_read
// CHECK:         llvm.call @raddle.import.raddle_wait
// CHECK-NOT:     llvm.call
memref.global "private" constant @a : memref<2xi32> = dense<[1, 2]>
memref.global "private" constant @b : memref<2xi32> = dense<[1, 2]>
memref.global "private" constant @unused : memref<2xi32> = dense<[3, 4]>
func.func @constants(%i: index) -> (i32, i32) {
  %a = memref.get_global @a : memref<2xi32>
  %b = memref.get_global @b : memref<2xi32>
  %x = memref.load %a[%i] : memref<2xi32>
  %y = memref.load %b[%i] : memref<2xi32>
  return %x, %y : i32, i32
}

// -----

func.func @store_on_host(%x: memref<f32>, %v: f32) {
  // expected-error @below {{'memref.store' op cannot run on the host}}
  memref.store %v, %x[] : memref<f32>
  return
}

// -----

// expected-error @below {{an entry cannot take or return 'i7'}}
func.func @odd_width(%x: i7) {
  return
}

// -----

// expected-error @below {{may have rank 16 at most, but one has rank 17}}
func.func @high_rank(%x: memref<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1xf32>) {
  return
}

// -----

// CHECK:      llvm.func @raddle.entry
// CHECK-NOT:  ^bb
// CHECK:      llvm.call @raddle.import.raddle_allocate
func.func @alloca_in_loop() {
  cf.br ^loop
^loop:
  %scratch = memref.alloca() : memref<4xf32>
  cf.br ^loop
}
