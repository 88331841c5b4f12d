// RUN: raddle-opt %s --raddle-expand-tensor-ops --raddle-relax-softmax | FileCheck %s

!mat = tensor<4x8xf32>

// CHECK-LABEL: func @softmax
// CHECK: math.exp %{{.+}} fastmath<afn>
// CHECK: %[[SCALE:.+]] = arith.divf %cst
// CHECK: arith.mulf %{{.+}}, %[[SCALE]]
func.func @softmax(%x: !mat) -> !mat {
  %r = linalg.softmax dimension(1) ins(%x : !mat) outs(%x : !mat) -> !mat
  return %r : !mat
}

// Nothing bounds this exponent, or the sum.
// CHECK-LABEL: func @no_maximum
// CHECK-NOT: fastmath
// CHECK-NOT: arith.mulf
// CHECK: return
func.func @no_maximum(%x: !mat, %zeros: tensor<4xf32>) -> !mat {
  %powers = math.exp %x : !mat
  %sums = linalg.reduce { arith.addf } ins(%powers : !mat) outs(%zeros : tensor<4xf32>) dimensions = [1]
  %spread = linalg.broadcast ins(%sums : tensor<4xf32>) outs(%x : !mat) dimensions = [1]
  %r = arith.divf %powers, %spread : !mat
  return %r : !mat
}

// CHECK-LABEL: func @log_of_the_sum
// CHECK: math.exp %{{.+}} fastmath<afn>
// CHECK: math.log %{{[a-z0-9_]+}} : f32
func.func @log_of_the_sum(%x: !mat, %start: tensor<4xf32>) -> tensor<4xf32> {
  %peaks = linalg.reduce { arith.maximumf } ins(%x : !mat) outs(%start : tensor<4xf32>) dimensions = [1]
  %spread = linalg.broadcast ins(%peaks : tensor<4xf32>) outs(%x : !mat) dimensions = [1]
  %shifted = arith.subf %x, %spread : !mat
  %powers = math.exp %shifted : !mat
  %sums = linalg.reduce { arith.addf } ins(%powers : !mat) outs(%start : tensor<4xf32>) dimensions = [1]
  %r = math.log %sums : tensor<4xf32>
  return %r : tensor<4xf32>
}
