// RUN: raddle-opt %s --raddle-fuse | FileCheck %s

// CHECK-LABEL: func @transposed_and_padded
// CHECK-NEXT:    arith.constant dense<{{\[}}[0, 1, 4], [0, 2, 5], [0, 3, 6]]>
// CHECK-NEXT:    return
func.func @transposed_and_padded() -> tensor<3x3xi32> {
  %zero = arith.constant 0 : i32
  %w = arith.constant dense<[[1, 2, 3], [4, 5, 6]]> : tensor<2x3xi32>
  %empty = tensor.empty() : tensor<3x2xi32>
  %t = linalg.transpose ins(%w : tensor<2x3xi32>) outs(%empty : tensor<3x2xi32>) permutation = [1, 0]
  %r = tensor.pad %t low[0, 1] high[0, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : i32
  } : tensor<3x2xi32> to tensor<3x3xi32>
  return %r : tensor<3x3xi32>
}

// The artifact would grow a thousandfold.
// CHECK-LABEL: func @broadcast
// CHECK:         raddle.fusion
func.func @broadcast() -> tensor<1000x2xi32> {
  %w = arith.constant dense<[1, 2]> : tensor<2xi32>
  %empty = tensor.empty() : tensor<1000x2xi32>
  %r = linalg.broadcast ins(%w : tensor<2xi32>) outs(%empty : tensor<1000x2xi32>) dimensions = [0]
  return %r : tensor<1000x2xi32>
}
