// RUN: raddle-opt %s --raddle-overlap-launches | FileCheck %s
// RUN: raddle-opt %s --raddle-overlap-launches --raddle-annotate-parameters \
// RUN:   | FileCheck %s --check-prefix=CACHE
// RUN: sed 's/"sm_90"/"sm_80"/' %s | raddle-opt --raddle-overlap-launches \
// RUN:   | FileCheck %s --check-prefix=OLD

// OLD-NOT: {{overlapping|griddepcontrol}}

// CHECK:      gpu.launch_func @kernels::@first {{.*}}){{$}}
// CHECK-NEXT: gpu.launch_func @kernels::@one_wave {{.*}} {raddle.overlapping}
// CHECK-NEXT: gpu.launch_func @kernels::@longer {{.*}}){{$}}
// CHECK:      gpu.func @one_wave
// CHECK-NEXT:   nvvm.griddepcontrol wait
// CHECK-NEXT:   nvvm.griddepcontrol launch_dependents

// An early kernel may not take a temporary to be constant.
// CACHE: gpu.func @one_wave(%{{.*}}: memref<f32> {llvm.align = 16 : i64})
// CACHE: gpu.func @longer({{.*}}llvm.readonly
module attributes {gpu.container_module, raddle.target = "sm_90"} {
func.func @main() {
  %c1 = arith.constant 1 : index
  %c264 = arith.constant 264 : index
  %c265 = arith.constant 265 : index
  %c1024 = arith.constant 1024 : index
  %x = memref.alloc() : memref<f32>
  gpu.launch_func @kernels::@first blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1)
      args(%x : memref<f32>)
  gpu.launch_func @kernels::@one_wave blocks in (%c264, %c1, %c1) threads in (%c1024, %c1, %c1)
      args(%x : memref<f32>)
  gpu.launch_func @kernels::@longer blocks in (%c265, %c1, %c1) threads in (%c1024, %c1, %c1)
      args(%x : memref<f32>)
  return
}
gpu.module @kernels {
  gpu.func @first(%x: memref<f32>) kernel {
    gpu.return
  }
  gpu.func @one_wave(%x: memref<f32>) kernel {
    gpu.return
  }
  gpu.func @longer(%x: memref<f32>) kernel {
    gpu.return
  }
}
}
