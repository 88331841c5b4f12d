// The faults for which raddle-simplify stands in for canonicalize. When an UPSTREAM line fails,
// MLIR has mended that one.
// RUN: mlir-opt %s --canonicalize | FileCheck %s --check-prefix=UPSTREAM
// RUN: raddle-opt %s --raddle-simplify | FileCheck %s

// The second use of the forwarded result should be the negation too.
// UPSTREAM-LABEL: func @forwarded_twice
// UPSTREAM:         %[[NEGATED:.*]] = arith.negf
// UPSTREAM-NOT:     arith.mulf %[[NEGATED]], %[[NEGATED]]
// CHECK-LABEL: func @forwarded_twice
// CHECK:         arith.mulf %[[BOTH:.*]], %[[BOTH]] :
func.func @forwarded_twice(%x: tensor<4xf32>, %flag: memref<i1>) -> tensor<4xf32> {
  %r:2 = scf.while (%a = %x) : (tensor<4xf32>) -> (tensor<4xf32>, tensor<4xf32>) {
    %more = memref.load %flag[] : memref<i1>
    %b = scf.if %more -> tensor<4xf32> {
      %negated = arith.negf %a : tensor<4xf32>
      scf.yield %negated : tensor<4xf32>
    } else {
      scf.yield %a : tensor<4xf32>
    }
    scf.condition(%more) %b, %b : tensor<4xf32>, tensor<4xf32>
  } do {
  ^bb0(%c: tensor<4xf32>, %d: tensor<4xf32>):
    %square = arith.mulf %c, %d : tensor<4xf32>
    scf.yield %square : tensor<4xf32>
  }
  return %r#1 : tensor<4xf32>
}

// %q belongs in the second output.
// UPSTREAM-LABEL: func @crossed_outputs
// UPSTREAM:         shared_outs(%[[FIRST:[a-z0-9]*]] =
// UPSTREAM:         tensor.parallel_insert_slice %arg3 into %[[FIRST]][
// CHECK-LABEL: func @crossed_outputs
// CHECK:         shared_outs(%{{.*}}, %[[SECOND:[a-z0-9]*]] =
// CHECK:         tensor.parallel_insert_slice %arg3 into %[[SECOND]][
!Any = tensor<?xf32>
func.func @crossed_outputs(%x: tensor<4xf32>, %y: tensor<4xf32>, %p: tensor<1xf32>,
                           %q: tensor<1xf32>) -> (!Any, !Any) {
  %a = tensor.cast %x : tensor<4xf32> to !Any
  %b = tensor.cast %y : tensor<4xf32> to !Any
  %r:2 = scf.forall (%i) in (4) shared_outs(%first = %a, %second = %b) -> (!Any, !Any) {
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %q into %second[%i] [1] [1] : tensor<1xf32> into !Any
      tensor.parallel_insert_slice %p into %first[%i] [1] [1] : tensor<1xf32> into !Any
    }
  }
  return %r#0, %r#1 : !Any, !Any
}
