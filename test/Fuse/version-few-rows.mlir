// RUN: raddle-opt %s --split-input-file --raddle-fuse | FileCheck %s

// Few rows are at most 16 x 256 results.
// CHECK-LABEL: func @dequantized
// CHECK-DAG:   %[[LIMIT:.*]] = arith.constant 4096 : index
// CHECK:       %[[FEW:.*]] = arith.cmpi ult, %{{.*}}, %[[LIMIT]]
// CHECK:       scf.if %[[FEW]]
// CHECK-NEXT:    raddle.fusion {{.*}}raddle.few_rows = true
// CHECK-NOT:     raddle.fusion
// CHECK:           arith.sitofp
// CHECK-NOT:     raddle.fusion
// CHECK:           "reduction"
// CHECK:       else
// CHECK:           arith.sitofp
// CHECK:         raddle.fusion {{.*}}raddle.few_rows = false
func.func @dequantized(%x: tensor<?x512xf16>, %q: tensor<512x256xi8>, %y: tensor<?x256xf32>)
    -> tensor<?x256xf32> {
  %w = arith.sitofp %q : tensor<512x256xi8> to tensor<512x256xf16>
  %r = linalg.matmul ins(%x, %w : tensor<?x512xf16>, tensor<512x256xf16>)
      outs(%y : tensor<?x256xf32>) -> tensor<?x256xf32>
  return %r : tensor<?x256xf32>
}

// -----

// Weights that are stored anyway are read from there.
// CHECK-LABEL: func @returned
// CHECK-NOT:   raddle.few_rows
func.func @returned(%x: tensor<?x512xf16>, %q: tensor<512x256xi8>, %y: tensor<?x256xf32>)
    -> (tensor<?x256xf32>, tensor<512x256xf16>) {
  %w = arith.sitofp %q : tensor<512x256xi8> to tensor<512x256xf16>
  %r = linalg.matmul ins(%x, %w : tensor<?x512xf16>, tensor<512x256xf16>)
      outs(%y : tensor<?x256xf32>) -> tensor<?x256xf32>
  return %r, %w : tensor<?x256xf32>, tensor<512x256xf16>
}
