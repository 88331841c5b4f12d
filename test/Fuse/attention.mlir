// RUN: raddle-opt %s --raddle-fuse | FileCheck %s

!heads = tensor<4x128x64xf32>
!transposed = tensor<4x64x128xf32>
!scores = tensor<4x128x128xf32>

// The transposes on both sides are only index arithmetic.
// CHECK-LABEL: func @with_transposes
// CHECK-SAME: (%[[Q:.+]]: {{.+}}, %[[K:.+]]: {{.+}}, %[[V:.+]]: {{[^)]+}})
// CHECK: %[[R:.+]] = raddle.fusion ins(%[[Q]], %[[K]], %[[V]] : {{.*}} {raddle.attention}
// CHECK-NOT: raddle.fusion
// CHECK: return %[[R]]
func.func @with_transposes(%q: !heads, %k: !heads, %v: !heads) -> tensor<128x4x64xf32> {
  %no_scores = arith.constant dense<0.0> : !scores
  %no_sums = arith.constant dense<0.0> : !heads
  %empty = tensor.empty() : !transposed
  %t = linalg.transpose ins(%k : !heads) outs(%empty : !transposed) permutation = [0, 2, 1]
  %s = linalg.batch_matmul ins(%q, %t : !heads, !transposed) outs(%no_scores : !scores) -> !scores
  %p = linalg.softmax dimension(2) ins(%s : !scores) outs(%s : !scores) -> !scores
  %o = linalg.batch_matmul ins(%p, %v : !scores, !heads) outs(%no_sums : !heads) -> !heads
  %tokens = tensor.empty() : tensor<128x4x64xf32>
  %r = linalg.transpose ins(%o : !heads) outs(%tokens : tensor<128x4x64xf32>) permutation = [1, 0, 2]
  return %r : tensor<128x4x64xf32>
}

// Every block would shift all keys again, but it has its queries to itself.
// CHECK-LABEL: func @computed_operands
// CHECK-SAME: (%[[Q:.+]]: {{.+}}, %[[K:.+]]: {{.+}}, %{{.+}}: {{[^)]+}})
// CHECK: %[[SHIFTED:.+]] = raddle.fusion ins(%[[K]] :
// CHECK: raddle.fusion ins(%[[Q]], %[[SHIFTED]], {{.*}}raddle.attention
func.func @computed_operands(%q: !heads, %k: !transposed, %v: !heads) -> !heads {
  %no_scores = arith.constant dense<0.0> : !scores
  %no_sums = arith.constant dense<0.0> : !heads
  %a = arith.constant dense<0.35> : !heads
  %b = arith.constant dense<0.35> : !transposed
  %x = arith.negf %q : !heads
  %y = arith.addf %k, %b : !transposed
  %z = arith.mulf %x, %a : !heads
  %s = linalg.batch_matmul ins(%z, %y : !heads, !transposed) outs(%no_scores : !scores) -> !scores
  %p = linalg.softmax dimension(2) ins(%s : !scores) outs(%s : !scores) -> !scores
  %o = linalg.batch_matmul ins(%p, %v : !scores, !heads) outs(%no_sums : !heads) -> !heads
  return %o : !heads
}

// Both scales go to the scores.
// CHECK-LABEL: func @scaled_operands
// CHECK: arith.constant 0.1224999
// CHECK-NOT: raddle.fusion
// CHECK: raddle.fusion ins(%arg0, %arg1, %arg2 {{.*}}raddle.attention
func.func @scaled_operands(%q: !heads, %k: !transposed, %v: !heads) -> !heads {
  %no_scores = arith.constant dense<0.0> : !scores
  %no_sums = arith.constant dense<0.0> : !heads
  %a = arith.constant dense<0.35> : !heads
  %b = arith.constant dense<0.35> : !transposed
  %x = arith.negf %q : !heads
  %y = arith.mulf %k, %b : !transposed
  %z = arith.mulf %x, %a : !heads
  %s = linalg.batch_matmul ins(%z, %y : !heads, !transposed) outs(%no_scores : !scores) -> !scores
  %p = linalg.softmax dimension(2) ins(%s : !scores) outs(%s : !scores) -> !scores
  %o = linalg.batch_matmul ins(%p, %v : !scores, !heads) outs(%no_sums : !heads) -> !heads
  return %o : !heads
}

// The weights have to be stored anyway.
// CHECK-LABEL: func @weights_are_returned
// CHECK-NOT: raddle.attention
func.func @weights_are_returned(%q: !heads, %k: !transposed, %v: !heads) -> (!heads, !scores) {
  %no_scores = arith.constant dense<0.0> : !scores
  %no_sums = arith.constant dense<0.0> : !heads
  %s = linalg.batch_matmul ins(%q, %k : !heads, !transposed) outs(%no_scores : !scores) -> !scores
  %p = linalg.softmax dimension(2) ins(%s : !scores) outs(%s : !scores) -> !scores
  %o = linalg.batch_matmul ins(%p, %v : !scores, !heads) outs(%no_sums : !heads) -> !heads
  return %o, %p : !heads, !scores
}

// The softmax and the second product sum over different axes.
// CHECK-LABEL: func @softmax_over_the_queries
// CHECK-NOT: raddle.attention
func.func @softmax_over_the_queries(%q: !heads, %k: !transposed, %v: !heads) -> !heads {
  %no_scores = arith.constant dense<0.0> : !scores
  %no_sums = arith.constant dense<0.0> : !heads
  %s = linalg.batch_matmul ins(%q, %k : !heads, !transposed) outs(%no_scores : !scores) -> !scores
  %p = linalg.softmax dimension(1) ins(%s : !scores) outs(%s : !scores) -> !scores
  %o = linalg.batch_matmul ins(%p, %v : !scores, !heads) outs(%no_sums : !heads) -> !heads
  return %o : !heads
}

// CHECK-LABEL: func @head_is_one_too_long
// CHECK-NOT: raddle.attention
func.func @head_is_one_too_long(%q: !heads, %k: !transposed, %v: tensor<4x128x257xf32>,
                                %out: tensor<4x128x257xf32>) -> tensor<4x128x257xf32> {
  %no_scores = arith.constant dense<0.0> : !scores
  %s = linalg.batch_matmul ins(%q, %k : !heads, !transposed) outs(%no_scores : !scores) -> !scores
  %p = linalg.softmax dimension(2) ins(%s : !scores) outs(%s : !scores) -> !scores
  %o = linalg.batch_matmul ins(%p, %v : !scores, tensor<4x128x257xf32>)
      outs(%out : tensor<4x128x257xf32>) -> tensor<4x128x257xf32>
  return %o : tensor<4x128x257xf32>
}
