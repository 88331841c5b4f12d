// RUN: raddle-opt %s --raddle-apply-abi --split-input-file --verify-diagnostics | FileCheck %s

// The kernel takes the map by value, and nothing that only the map needs. The
// launch's words end in the map's seven.
// CHECK-LABEL: llvm.func @raddle.entry
// CHECK:         llvm.mlir.constant(16 : i64)
// CHECK:       gpu.func @kernel(%[[MAP:.*]]: !llvm.ptr) kernel attributes {{.*}}tensor_maps = 1
// CHECK-NEXT:    nvvm.prefetch tensormap, %[[MAP]]
module attributes {gpu.container_module} {
  func.func @main(%x: memref<4096xf16>, %lines: index) {
    %one = arith.constant 1 : index
    %blocks = raddle.multiprocessors
    gpu.launch_func @kernels::@kernel blocks in (%blocks, %one, %one) threads in (%one, %one, %one)
        args(%x : memref<4096xf16>, %lines : index)
    return
  }
  gpu.module @kernels {
    gpu.func @kernel(%x: memref<4096xf16>, %lines: index) kernel {
      %length = arith.constant 64 : index
      %map = raddle.tensor_map %x(%lines, %length) stride %length box(32, 64) : memref<4096xf16> -> !llvm.ptr
      nvvm.prefetch tensormap, %map : !llvm.ptr
      gpu.return
    }
  }
}

// -----

module attributes {gpu.container_module} {
  func.func @main(%x: memref<4096xf16>) {
    %one = arith.constant 1 : index
    gpu.launch_func @kernels::@kernel blocks in (%one, %one, %one) threads in (%one, %one, %one)
        args(%x : memref<4096xf16>)
    return
  }
  gpu.module @kernels {
    gpu.func @kernel(%x: memref<4096xf16>) kernel {
      %length = arith.constant 64 : index
      %lines = gpu.thread_id x
      // expected-error @below {{needs operands that the host knows}}
      %map = raddle.tensor_map %x(%lines, %length) stride %length box(32, 64) : memref<4096xf16> -> !llvm.ptr
      nvvm.prefetch tensormap, %map : !llvm.ptr
      gpu.return
    }
  }
}
