// RUN: raddle-opt %s --split-input-file --raddle-schedule-fusions | FileCheck %s

#x = affine_map<(m, n, k) -> (m, k)>
#w = affine_map<(m, n, k) -> (n, k)>
#y = affine_map<(m, n, k) -> (m, n)>

// The schedule that the fusion names is taken: 6 blocks of 16 columns, with 2 warps.
// CHECK-LABEL: func @few_rows
// CHECK:       scf.forall (%{{.*}}) in (6)
// CHECK:         nvvm.mma.sync
// CHECK:         gpu.barrier
// CHECK:       raddle.name = "few_rows", raddle.threads = 64
func.func @few_rows(%x: memref<4x512xf16>, %w: memref<96x512xf16>, %y: memref<4x96xf16>) {
  raddle.fusion ins(%x, %w : memref<4x512xf16>, memref<96x512xf16>) outs(%y : memref<4x96xf16>)
      attributes {raddle.schedule = {few_rows_layout = {columns = 16, splits = 1, warps = 2}}} {
  ^bb0(%a: tensor<4x512xf16>, %b: tensor<96x512xf16>):
    %zeros = tensor.empty() : tensor<4x96xf16>
    %r = linalg.generic {indexing_maps = [#x, #w, #y],
                         iterator_types = ["parallel", "parallel", "reduction"]}
        ins(%a, %b : tensor<4x512xf16>, tensor<96x512xf16>) outs(%zeros : tensor<4x96xf16>) {
    ^bb0(%p: f16, %q: f16, %sum: f16):
      %product = arith.mulf %p, %q : f16
      %next = arith.addf %sum, %product : f16
      linalg.yield %next : f16
    } -> tensor<4x96xf16>
    raddle.yield %r : tensor<4x96xf16>
  }
  return
}

// -----

// Four windows of three taps have six vectors between them.
// CHECK-LABEL:   func @windows
// CHECK-COUNT-6: vector.load
// CHECK-NOT:     vector.load
// CHECK:         raddle.name = "windows"
func.func @windows(%x: memref<18x8xf32>, %w: memref<3xf32>, %y: memref<16x8xf32>) {
  raddle.fusion ins(%x, %w : memref<18x8xf32>, memref<3xf32>) outs(%y : memref<16x8xf32>)
      attributes {raddle.schedule = {windows_patch = {columns = 4, rows = 1}}} {
  ^bb0(%a: tensor<18x8xf32>, %b: tensor<3xf32>):
    %zeros = tensor.empty() : tensor<16x8xf32>
    %r = linalg.generic {indexing_maps = [affine_map<(i, c, t) -> (i + t, c)>,
                                          affine_map<(i, c, t) -> (t)>,
                                          affine_map<(i, c, t) -> (i, c)>],
                         iterator_types = ["parallel", "parallel", "reduction"]}
        ins(%a, %b : tensor<18x8xf32>, tensor<3xf32>) outs(%zeros : tensor<16x8xf32>) {
    ^bb0(%p: f32, %q: f32, %sum: f32):
      %next = arith.addf %sum, %p : f32
      linalg.yield %next : f32
    } -> tensor<16x8xf32>
    raddle.yield %r : tensor<16x8xf32>
  }
  return
}
