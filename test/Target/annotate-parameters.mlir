// RUN: raddle-opt %s --raddle-annotate-parameters | FileCheck %s

!v = memref<4xf32>
module attributes {gpu.container_module} {
gpu.module @kernels {
  // CHECK: @apart(%{{.*}} {llvm.align = 16 : i64, llvm.noalias, llvm.readonly}, %{{.*}} {llvm.align = 16 : i64})
  gpu.func @apart(%x: !v, %y: !v) kernel {
    %i = gpu.thread_id x
    %v = memref.load %x[%i] : !v
    memref.store %v, %y[%i] : !v
    gpu.return
  }
  // One of its launches is in place, and one has a misaligned view.
  // CHECK: @sometimes_in_place(%{{[^ ]*}}: memref<4xf32>, %{{.*}} {llvm.align = 16 : i64})
  gpu.func @sometimes_in_place(%x: !v, %y: !v) kernel {
    %i = gpu.thread_id x
    %v = memref.load %x[%i] : !v
    memref.store %v, %y[%i] : !v
    gpu.return
  }
  // What is written is unknown, so only a read-only argument is safe.
  // CHECK: @unknown_output(%{{.*}} {llvm.align = 16 : i64, llvm.noalias, llvm.readonly}, %{{.*}} {llvm.align = 16 : i64}, %{{[^ ]*}}: memref<4xf32>)
  gpu.func @unknown_output(%argument: !v, %x: !v, %y: !v) kernel {
    %i = gpu.thread_id x
    %u = memref.load %argument[%i] : !v
    %v = memref.load %x[%i] : !v
    %view = memref.cast %y : !v to memref<?xf32>
    memref.store %v, %view[%i] : memref<?xf32>
    gpu.return
  }
}
func.func @main(%argument: !v, %which: i1) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c16 = arith.constant 16 : index
  %c36 = arith.constant 36 : index
  %arena = memref.alloc() : memref<64xi8>
  %a = memref.view %arena[%c0][] : memref<64xi8> to !v
  %b = memref.view %arena[%c16][] : memref<64xi8> to !v
  %odd = memref.view %arena[%c36][] : memref<64xi8> to !v
  %either = arith.select %which, %a, %b : !v
  gpu.launch_func @kernels::@apart blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1) args(%a : !v, %b : !v)
  gpu.launch_func @kernels::@sometimes_in_place blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1) args(%odd : !v, %b : !v)
  gpu.launch_func @kernels::@sometimes_in_place blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1) args(%b : !v, %b : !v)
  gpu.launch_func @kernels::@unknown_output blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1) args(%argument : !v, %a : !v, %either : !v)
  return
}
}
