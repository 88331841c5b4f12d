// RUN: raddle-opt %s --raddle-fuse | FileCheck %s

!vec = tensor<1048576xf32>
!mat = tensor<1024x1024xf32>

// CHECK-LABEL: func @chain
// CHECK: raddle.fusion ins({{.*}}) {{.*}} {may_overwrite = {{\[\[}}0, 0], [1, 0]]}
// CHECK:   arith.addf
// CHECK:   math.exp
// CHECK-NOT: raddle.fusion
// CHECK: return
func.func @chain(%x: !vec, %y: !vec) -> !vec {
  %sum = arith.addf %x, %y : !vec
  %r = math.exp %sum : !vec
  return %r : !vec
}

// CHECK-LABEL: func @siblings
// CHECK: %[[BOTH:.+]]:2 = raddle.fusion
// CHECK: return %[[BOTH]]#0, %[[BOTH]]#1
func.func @siblings(%x: !vec) -> (!vec, !vec) {
  %a = math.exp %x : !vec
  %b = math.log %x : !vec
  return %a, %b : !vec, !vec
}

// An element is read by another thread than the one that writes its place.
// CHECK-LABEL: func @transposed_input
// CHECK-NOT: may_overwrite
// CHECK: return
func.func @transposed_input(%x: !mat) -> !mat {
  %t = linalg.transpose ins(%x : !mat) outs(%x : !mat) permutation = [1, 0]
  %r = arith.addf %x, %t : !mat
  return %r : !mat
}

// CHECK-LABEL: func @softmax
// CHECK: raddle.fusion {{.*}} unreduced = array<i64: 0>
// CHECK-NOT: raddle.fusion
// CHECK: return
func.func @softmax(%x: !mat) -> !mat {
  %r = linalg.softmax dimension(1) ins(%x : !mat) outs(%x : !mat) -> !mat
  return %r : !mat
}

// Schedule can still split it between blocks.
// CHECK-LABEL: func @softmax_of_one_long_row
// CHECK: raddle.fusion
// CHECK-NOT: raddle.fusion
func.func @softmax_of_one_long_row(%x: !vec) -> !vec {
  %r = linalg.softmax dimension(0) ins(%x : !vec) outs(%x : !vec) -> !vec
  return %r : !vec
}

// Each column's sum is needed by every row.
// CHECK-LABEL: func @sums_used_across_rows
// CHECK: raddle.fusion
// CHECK: raddle.fusion {{.*}} {raddle.kept_apart = ["it is a reduction's result, and is not read row by row"]}
func.func @sums_used_across_rows(%x: !mat, %zeros: tensor<1024xf32>) -> !mat {
  %sums = linalg.reduce { arith.addf } ins(%x : !mat) outs(%zeros : tensor<1024xf32>) dimensions = [1]
  %r = linalg.broadcast ins(%sums : tensor<1024xf32>) outs(%x : !mat) dimensions = [0]
  return %r : !mat
}

// A product takes views before it and pointwise work after it.
// CHECK-LABEL: func @product
// CHECK: raddle.fusion
// CHECK:   math.sqrt
// CHECK: raddle.fusion
// CHECK:   "parallel", "parallel", "reduction"
// CHECK-NOT: raddle.fusion
// CHECK:   math.tanh
func.func @product(%a: !mat, %b: !mat, %c: !mat) -> !mat {
  %roots = math.sqrt %a : !mat
  %t = linalg.transpose ins(%b : !mat) outs(%b : !mat) permutation = [1, 0]
  %p = linalg.matmul ins(%roots, %t : !mat, !mat) outs(%c : !mat) -> !mat
  %r = math.tanh %p : !mat
  return %r : !mat
}

// CHECK-LABEL: func @window_stays_visible
// CHECK: %[[WINDOW:.+]] = tensor.extract_slice
// CHECK: raddle.fusion ins(%[[WINDOW]] :
func.func @window_stays_visible(%x: !vec) -> tensor<8xf32> {
  %window = tensor.extract_slice %x[4] [8] [1] : !vec to tensor<8xf32>
  %r = math.exp %window : tensor<8xf32>
  return %r : tensor<8xf32>
}

// Reading %x after the insertion would force a copy.
// CHECK-LABEL: func @not_past_an_overwrite
// CHECK: raddle.fusion
// CHECK: tensor.insert
// CHECK: raddle.fusion
func.func @not_past_an_overwrite(%x: !vec, %value: f32) -> !vec {
  %c0 = arith.constant 0 : index
  %before = math.exp %x : !vec
  %changed = tensor.insert %value into %x[%c0] : !vec
  %r = arith.addf %before, %changed : !vec
  return %r : !vec
}

// Computing only the window would skip assertions.
// CHECK-LABEL: func @assertion_sees_every_element
// CHECK: raddle.fusion
// CHECK:   cf.assert
// CHECK: tensor.extract_slice
// CHECK: raddle.fusion
func.func @assertion_sees_every_element(%ok: tensor<64xi1>) -> tensor<8xi32> {
  %checked = linalg.map ins(%ok : tensor<64xi1>) outs(%ok : tensor<64xi1>) (%a: i1, %old: i1) {
    cf.assert %a, "not ok"
    linalg.yield %a : i1
  }
  %window = tensor.extract_slice %checked[0] [8] [1] : tensor<64xi1> to tensor<8xi1>
  %r = arith.extui %window : tensor<8xi1> to tensor<8xi32>
  return %r : tensor<8xi32>
}

// The tanh moves up to the product, past a reader that needs it earlier.
// CHECK-LABEL: func @consumer_moves_up
// CHECK: raddle.fusion
// CHECK:   "parallel", "parallel", "reduction"
// CHECK-NOT: raddle.fusion
// CHECK:   math.tanh
// CHECK: raddle.fusion
// CHECK-NOT: raddle.fusion
// CHECK: return
func.func @consumer_moves_up(%a: !mat, %b: !mat, %zeros: tensor<1024xf32>) -> (tensor<1024xf32>, !mat) {
  %p = linalg.matmul ins(%a, %b : !mat, !mat) outs(%b : !mat) -> !mat
  %sums = linalg.reduce { arith.addf } ins(%p : !mat) outs(%zeros : tensor<1024xf32>) dimensions = [1]
  %c0 = arith.constant 0 : index
  %first = tensor.extract %sums[%c0] : tensor<1024xf32>
  %again = tensor.insert %first into %zeros[%c0] : tensor<1024xf32>
  %r = math.tanh %p : !mat
  return %again, %r : tensor<1024xf32>, !mat
}

// Both roots are ready from the start, and are not worth a launch each.
// CHECK-LABEL: func @tiny_kernels_join
// CHECK: raddle.fusion
// CHECK:   math.rsqrt
// CHECK-NOT: raddle.fusion
// CHECK:   math.rsqrt
// CHECK-COUNT-2: raddle.fusion
// CHECK-NOT: raddle.fusion
// CHECK: return
func.func @tiny_kernels_join(%x: !mat, %u: tensor<1024xf32>, %v: tensor<1024xf32>) -> !mat {
  %a = math.rsqrt %u : tensor<1024xf32>
  %as = linalg.broadcast ins(%a : tensor<1024xf32>) outs(%x : !mat) dimensions = [0]
  %y = linalg.matmul ins(%x, %as : !mat, !mat) outs(%x : !mat) -> !mat
  %b = math.rsqrt %v : tensor<1024xf32>
  %bs = linalg.broadcast ins(%b : tensor<1024xf32>) outs(%x : !mat) dimensions = [0]
  %z = linalg.matmul ins(%y, %bs : !mat, !mat) outs(%x : !mat) -> !mat
  return %z : !mat
}

// The pad is free in the reduction, and must not be stored with the roots.
// CHECK-LABEL: func @pad_goes_to_its_reader
// CHECK: raddle.fusion
// CHECK-NOT: tensor.pad
// CHECK: raddle.fusion
// CHECK:   tensor.pad
func.func @pad_goes_to_its_reader(%x: tensor<1020x1024xf32>, %b: !mat) -> !mat {
  %zero = arith.constant 0.0 : f32
  %roots = math.sqrt %x : tensor<1020x1024xf32>
  %a = tensor.pad %roots low[0, 0] high[4, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : f32
  } : tensor<1020x1024xf32> to !mat
  %r = linalg.matmul ins(%a, %b : !mat, !mat) outs(%b : !mat) -> !mat
  return %r : !mat
}
