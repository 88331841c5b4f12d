// RUN: raddle-opt %s --raddle-number-checks --raddle-merge-kernels | FileCheck %s --implicit-check-not=gpu.func

module attributes {gpu.container_module} {
gpu.module @kernels {
  // CHECK:      gpu.func @a_b(
  // CHECK-NEXT:   cf.assert %arg0, "" {check = 0 : i32}
  gpu.func @"a b"(%p: i1, %q: i1) kernel {
    cf.assert %p, "one" loc("f.mlir":1:2)
    gpu.return
  }
  gpu.func @same(%p: i1, %q: i1) kernel {
    cf.assert %p, "two" loc(callsite("g.mlir":3:4 at "f.mlir":9:9))
    gpu.return
  }
  // CHECK:      gpu.func @a_b_1(
  // CHECK-NEXT:   cf.assert %arg1
  gpu.func @"a.b"(%p: i1, %q: i1) kernel {
    cf.assert %q, "other operand" loc(unknown)
    gpu.return
  }
  // CHECK: gpu.func @kernel_WARP_SZ(
  gpu.func @WARP_SZ(%p: i1, %q: i1) kernel attributes {known_block_size = array<i32: 1, 1, 1>} {
    cf.assert %p, "other block size"
    gpu.return
  }
  gpu.func @never_launched() kernel {
    gpu.return
  }
}
// CHECK: @kernels::@a_b {{.*}} {checks = ["f.mlir:1:2: one"]}
// CHECK: @kernels::@a_b {{.*}} {checks = ["g.mlir:3:4: two"]}
// CHECK: @kernels::@a_b_1 {{.*}} {checks = ["other operand"]}
// CHECK: @kernels::@kernel_WARP_SZ
func.func @main(%p: i1) {
  %c1 = arith.constant 1 : index
  gpu.launch_func @kernels::@"a b" blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1) args(%p : i1, %p : i1)
  gpu.launch_func @kernels::@same blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1) args(%p : i1, %p : i1)
  gpu.launch_func @kernels::@"a.b" blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1) args(%p : i1, %p : i1)
  gpu.launch_func @kernels::@WARP_SZ blocks in (%c1, %c1, %c1) threads in (%c1, %c1, %c1) args(%p : i1, %p : i1)
  return
}
}
