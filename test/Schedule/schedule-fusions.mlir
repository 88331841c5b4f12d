// RUN: raddle-opt %s --split-input-file --raddle-fuse --raddle-bufferize --raddle-schedule | FileCheck %s

// Flat, so that one version serves any shape, with no division by an extent.
// CHECK-LABEL: func @pointwise
// CHECK: scf.forall
// CHECK-NOT: arith.divui %{{.+}}, %{{[^c]}}
// CHECK:   vector.load {{.*}} {alignment = 16 : i64} {{.*}} vector<8xf16>
// CHECK:   vector.store {{.*}} {alignment = 16 : i64} {{.*}} vector<8xf16>
// CHECK: else
// CHECK:   memref.load
// CHECK: raddle.name = "pointwise"
func.func @pointwise(%x: tensor<?xf16>) -> tensor<?xf16> {
  %r = arith.negf %x : tensor<?xf16>
  return %r : tensor<?xf16>
}

// -----

// The row is read as vectors if its length allows.
// CHECK-LABEL: func @two_versions
// CHECK: arith.andi %{{.+}}, %c3
// CHECK: scf.if
// CHECK:   vector.load
// CHECK:   raddle.name = "pointwise"
// CHECK: else
// CHECK:   raddle.name = "pointwise"
func.func @two_versions(%row: tensor<?xf32>, %out: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %r = linalg.broadcast ins(%row : tensor<?xf32>) outs(%out : tensor<?x?xf32>) dimensions = [0]
  return %r : tensor<?x?xf32>
}

// -----

// CHECK-LABEL: func @transpose
// CHECK-COUNT-4: vector.load {{.*}} vector<4xf32>
// CHECK-COUNT-4: vector.store {{.*}} vector<4xf32>
// CHECK: raddle.name = "transpose"
func.func @transpose(%x: tensor<64x128xf32>, %out: tensor<128x64xf32>) -> tensor<128x64xf32> {
  %r = linalg.transpose ins(%x : tensor<64x128xf32>) outs(%out : tensor<128x64xf32>) permutation = [1, 0]
  return %r : tensor<128x64xf32>
}

// -----

// Eight lanes keep their row in registers through all three sweeps.
// CHECK-LABEL: func @softmax
// CHECK-COUNT-8: vector.load
// CHECK-NOT: load
// CHECK-NOT: gpu.barrier
// CHECK-COUNT-6: gpu.shuffle
// CHECK-NOT: load
// CHECK: raddle.name = "reduce"
func.func @softmax(%x: tensor<4096x256xf32>) -> tensor<4096x256xf32> {
  %r = linalg.softmax dimension(1) ins(%x : tensor<4096x256xf32>) outs(%x : tensor<4096x256xf32>) -> tensor<4096x256xf32>
  return %r : tensor<4096x256xf32>
}

// -----

// CHECK-LABEL: func @long_sum
// CHECK: raddle.name = "reduce_parts"
// CHECK: raddle.name = "reduce_merge"
// CHECK: memref.dealloc
func.func @long_sum(%x: tensor<4000000xf32>, %zero: tensor<f32>) -> tensor<f32> {
  %r = linalg.reduce { arith.addf } ins(%x : tensor<4000000xf32>) outs(%zero : tensor<f32>) dimensions = [0]
  return %r : tensor<f32>
}

// -----

// CHECK-LABEL: func @reduction_in_order
// CHECK-NOT: gpu.shuffle
// CHECK: scf.for %
// CHECK-NOT: gpu.shuffle
// CHECK: return
func.func @reduction_in_order(%x: tensor<8x1000xf32>, %start: tensor<8xf32>) -> tensor<8xf32> {
  %r = linalg.reduce ins(%x : tensor<8x1000xf32>) outs(%start : tensor<8xf32>) dimensions = [1]
    (%a: f32, %acc: f32) {
      %next = arith.subf %a, %acc : f32
      linalg.yield %next : f32
    }
  return %r : tensor<8xf32>
}

// -----

// CHECK-LABEL: func @too_large_for_32_bits
// CHECK-NOT: arith.{{addi|muli}} {{.*}} : i32
// CHECK: return
func.func @too_large_for_32_bits(%x: tensor<3x1073741824xf16>) -> tensor<3x1073741824xf16> {
  %r = arith.negf %x : tensor<3x1073741824xf16>
  return %r : tensor<3x1073741824xf16>
}
