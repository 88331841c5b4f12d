// Each value of --emit stops after its stage.

// RUN: raddle compile %s --emit input | FileCheck %s --check-prefix INPUT --implicit-check-not call
// INPUT: cf.cond_br

// RUN: raddle compile %s --emit structured | FileCheck %s --check-prefix STRUCTURED
// STRUCTURED:     scf.if
// STRUCTURED-NOT: raddle.fusion

// RUN: raddle compile %s --emit fused | FileCheck %s --check-prefix FUSED
// FUSED: raddle.fusion ins(%{{.*}} : tensor<64xf32>)

// RUN: raddle compile %s --emit bufferized | FileCheck %s --check-prefix BUFFERIZED
// BUFFERIZED: raddle.fusion ins(%{{.*}} : memref<64xf32>)

// RUN: raddle compile %s --emit scheduled | FileCheck %s --check-prefix SCHEDULED
// SCHEDULED: scf.forall

// RUN: raddle compile %s --emit mapped | FileCheck %s --check-prefix MAPPED
// MAPPED: gpu.launch_func

// RUN: raddle compile %s --emit llvm | FileCheck %s --check-prefix LLVM
// LLVM: define {{.*}}ptx_kernel

// RUN: raddle compile %s --emit ptx --arch sm_80 -o %t.ptx
// RUN: FileCheck %s --check-prefix PTX < %t.ptx
// PTX: .target sm_80
// PTX: .entry

// RUN: raddle compile %s --kernels | FileCheck %s --check-prefix KERNELS
// KERNELS:      kernel threads registers spills stack shared tensor-cores
// KERNELS-NEXT: {{[1-9][0-9]*}} {{[1-9][0-9]*}} 0 0 0 no

// RUN: raddle check %s 2>&1 | count 0

func.func private @square(%x: tensor<64xf32>) -> tensor<64xf32> {
  %y = arith.mulf %x, %x : tensor<64xf32>
  return %y : tensor<64xf32>
}

func.func @main(%wanted: i1, %x: tensor<64xf32>) -> tensor<64xf32> {
  cf.cond_br %wanted, ^square, ^done(%x : tensor<64xf32>)
^square:
  %y = call @square(%x) : (tensor<64xf32>) -> tensor<64xf32>
  cf.br ^done(%y : tensor<64xf32>)
^done(%result: tensor<64xf32>):
  return %result : tensor<64xf32>
}
