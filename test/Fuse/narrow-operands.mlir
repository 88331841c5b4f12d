// RUN: raddle-opt %s --raddle-expand-tensor-ops --raddle-simplify --raddle-narrow-operands | FileCheck %s

!half = tensor<32x32xf16>
!full = tensor<32x32xf32>

// CHECK-LABEL: func @through_a_transpose
// CHECK:       %[[TURNED:.+]] = linalg.generic {{.*}} ins(%arg1 : tensor<32x32xf16>) outs(%{{.+}} : tensor<32x32xf16>)
// CHECK:       linalg.generic {{.*}} ins(%arg0, %[[TURNED]] :
// CHECK-COUNT-2: arith.extf
// CHECK-NEXT:  arith.mulf
func.func @through_a_transpose(%a: !half, %b: !half, %c: !full) -> !full {
  %x = arith.extf %a : !half to !full
  %y = arith.extf %b : !half to !full
  %empty = tensor.empty() : !full
  %t = linalg.transpose ins(%y : !full) outs(%empty : !full) permutation = [1, 0]
  %r = linalg.matmul ins(%x, %t : !full, !full) outs(%c : !full) -> !full
  return %r : !full
}

// CHECK-LABEL: func @no_tensor_cores
// CHECK:       %[[WIDE:.+]] = linalg.generic {{.*}} ins(%arg0 :
// CHECK:       linalg.generic {{.*}} ins(%[[WIDE]], %arg1 :
func.func @no_tensor_cores(%a: !half, %b: !full, %c: !full) -> !full {
  %x = arith.extf %a : !half to !full
  %r = linalg.matmul ins(%x, %b : !full, !full) outs(%c : !full) -> !full
  return %r : !full
}

// f16 does not hold the padding.
// CHECK-LABEL: func @padded_with_a_tenth
// CHECK:       linalg.generic {{.*}} ins(%padded, %{{.+}} : tensor<32x32xf32>, tensor<32x32xf32>)
func.func @padded_with_a_tenth(%a: tensor<30x32xf16>, %b: !half, %c: !full) -> !full {
  %tenth = arith.constant 0.1 : f32
  %x = arith.extf %a : tensor<30x32xf16> to tensor<30x32xf32>
  %y = arith.extf %b : !half to !full
  %p = tensor.pad %x low[0, 0] high[2, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %tenth : f32
  } : tensor<30x32xf32> to !full
  %r = linalg.matmul ins(%p, %y : !full, !full) outs(%c : !full) -> !full
  return %r : !full
}

// CHECK-LABEL: func @comparisons
// CHECK:       arith.cmpf ogt, %arg0, %{{.+}} : f32
// CHECK:       arith.cmpf ogt, %{{.+}} : f64
func.func @comparisons(%x: f32) -> (i1, i1) {
  %half = arith.constant 0.5 : f64
  %tenth = arith.constant 0.1 : f64
  %wide = arith.extf %x : f32 to f64
  %exact = arith.cmpf ogt, %wide, %half : f64
  %inexact = arith.cmpf ogt, %wide, %tenth : f64
  return %exact, %inexact : i1, i1
}
