// RUN: raddle-opt %s --raddle-expand-tensor-ops --raddle-widen-stencils | FileCheck %s

// CHECK-LABEL: func @interior
// CHECK: tensor.pad %{{.+}} low[1] high[1]
// CHECK: arith.select
// CHECK-NOT: tensor.insert_slice
// CHECK: return
func.func @interior(%u: tensor<64xf32>) -> tensor<64xf32> {
  %left = tensor.extract_slice %u[0] [62] [1] : tensor<64xf32> to tensor<62xf32>
  %right = tensor.extract_slice %u[2] [62] [1] : tensor<64xf32> to tensor<62xf32>
  %sum = arith.addf %left, %right : tensor<62xf32>
  %r = tensor.insert_slice %sum into %u[1] [62] [1] : tensor<62xf32> into tensor<64xf32>
  return %r : tensor<64xf32>
}

// CHECK-LABEL: func @own_window_is_updated_in_place
// CHECK: tensor.insert_slice
func.func @own_window_is_updated_in_place(%u: tensor<64xf32>) -> tensor<64xf32> {
  %own = tensor.extract_slice %u[1] [62] [1] : tensor<64xf32> to tensor<62xf32>
  %sum = arith.addf %own, %own : tensor<62xf32>
  %r = tensor.insert_slice %sum into %u[1] [62] [1] : tensor<62xf32> into tensor<64xf32>
  return %r : tensor<64xf32>
}

// CHECK-LABEL: func @small_window
// CHECK: tensor.insert_slice
func.func @small_window(%u: tensor<64xf32>) -> tensor<64xf32> {
  %other = tensor.extract_slice %u[0] [8] [1] : tensor<64xf32> to tensor<8xf32>
  %sum = arith.addf %other, %other : tensor<8xf32>
  %r = tensor.insert_slice %sum into %u[1] [8] [1] : tensor<8xf32> into tensor<64xf32>
  return %r : tensor<64xf32>
}
