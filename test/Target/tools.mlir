// RUN: raddle-emit ptx < %s | FileCheck %s
// RUN: raddle-emit llvm < %s | FileCheck %s --check-prefix=LLVM

// An artifact needs nothing from the loader, and is the same every time.
// RUN: raddle-emit artifact < %s > %t.so
// RUN: llvm-nm --dynamic %t.so | FileCheck %s --check-prefix=SYMBOLS --implicit-check-not={{.}} --match-full-lines
// RUN: raddle-emit artifact < %s | cmp - %t.so
// SYMBOLS: {{[0-9a-f]+}} D raddle_artifact

// RUN: env RADDLE_PTXAS=%t.missing not raddle-emit artifact < %s 2>&1 | FileCheck %s --check-prefix=NO-PTXAS
// RUN: env RADDLE_PTXAS=/bin/false not raddle-emit artifact < %s 2>&1 | FileCheck %s --check-prefix=BAD-PTXAS
// RUN: env RADDLE_LIBDEVICE=%t.missing not raddle-emit ptx < %s 2>&1 | FileCheck %s --check-prefix=NO-LIBDEVICE
// NO-PTXAS: error: cannot run {{.*}}.missing: {{.*}}; set RADDLE_PTXAS
// BAD-PTXAS: error: /bin/false failed
// NO-LIBDEVICE: error: cannot use libdevice at {{.*}}.missing: {{.*}}; set RADDLE_LIBDEVICE

// CHECK:      .version 8.0
// CHECK-NEXT: .target sm_90a{{$}}
// CHECK-NOT:  .func
// CHECK:      .entry exact(
// CHECK-DAG:  sqrt.rn.f32
// CHECK-DAG:  div.rn.f32
// CHECK-DAG:  st.volatile.global.b32
// CHECK-DAG:  exit;
// CHECK-NOT:  too small
// CHECK:      .file 2 "a 'b'\n\303\274.py"

// LLVM: define ptx_kernel void @exact(
// LLVM: define void @raddle.entry(ptr
module attributes {gpu.container_module, raddle.target = "sm_90"} {
gpu.module @kernels {
  gpu.func @exact(%x: f32, %y: memref<f32>) kernel {
    %root = math.sqrt %x : f32 loc("a \22b\22\0Aü.py":1:1)
    %quotient = arith.divf %root, %x : f32
    %e = math.exp %quotient : f32
    %ok = arith.cmpf ogt, %e, %x : f32
    cf.assert %ok, "too small"
    memref.store %e, %y[] : memref<f32>
    gpu.return
  }
}
func.func @main(%x: f32) -> memref<f32> {
  %c1 = arith.constant 1 : index
  %y = memref.alloc() : memref<f32>
  %s = math.sin %x : f32
  gpu.launch_func @kernels::@exact blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1)
      args(%s : f32, %y : memref<f32>)
  return %y : memref<f32>
}
}
