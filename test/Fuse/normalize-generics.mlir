// RUN: raddle-opt %s --raddle-normalize-generics --mlir-print-local-scope | FileCheck %s

#i = affine_map<(i) -> (i)>
#ij = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>

// CHECK-LABEL: func @division_in_a_map
// CHECK: affine_map<(d0) -> (0)>
// CHECK:   %[[THIRD:.+]] = arith.floordivsi
// CHECK:   tensor.extract %{{.+}}[%[[THIRD]]]
func.func @division_in_a_map(%x: tensor<2xf32>, %out: tensor<6xf32>) -> tensor<6xf32> {
  %r = linalg.generic {indexing_maps = [affine_map<(i) -> (i floordiv 3)>, #i], iterator_types = ["parallel"]}
      ins(%x : tensor<2xf32>) outs(%out : tensor<6xf32>) {
  ^bb0(%a: f32, %old: f32):
    linalg.yield %a : f32
  } -> tensor<6xf32>
  return %r : tensor<6xf32>
}

// Several points write each element, so they run in order.
// CHECK-LABEL: func @overlapping_outputs
// CHECK-NOT: linalg.generic
// CHECK: scf.for
// CHECK:   scf.for
// CHECK:     tensor.insert
func.func @overlapping_outputs(%x: tensor<3x3xf32>, %out: tensor<5xf32>) -> tensor<5xf32> {
  %r = linalg.generic {indexing_maps = [#ij, affine_map<(i, j) -> (i + j)>], iterator_types = ["reduction", "reduction"]}
      ins(%x : tensor<3x3xf32>) outs(%out : tensor<5xf32>) {
  ^bb0(%a: f32, %old: f32):
    %sum = arith.addf %a, %old : f32
    linalg.yield %sum : f32
  } -> tensor<5xf32>
  return %r : tensor<5xf32>
}

// CHECK-LABEL: func @unused_index_of_a_maximum
// CHECK: linalg.generic {{.*}} outs(%{{[^,]+}} : tensor<4xf32>)
// CHECK-NEXT: ^bb0
// CHECK-NEXT:   arith.maximumf
// CHECK-NEXT:   linalg.yield
func.func @unused_index_of_a_maximum(%x: tensor<4x9xf32>, %low: tensor<4xf32>, %zero: tensor<4xindex>) -> tensor<4xf32> {
  %r:2 = linalg.generic {indexing_maps = [#ij, #row, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : tensor<4x9xf32>) outs(%low, %zero : tensor<4xf32>, tensor<4xindex>) {
  ^bb0(%a: f32, %best: f32, %at: index):
    %j = linalg.index 1 : index
    %wins = arith.cmpf ogt, %a, %best : f32
    %where = arith.select %wins, %j, %at : index
    %larger = arith.maximumf %a, %best : f32
    linalg.yield %larger, %where : f32, index
  } -> (tensor<4xf32>, tensor<4xindex>)
  return %r#0 : tensor<4xf32>
}

// CHECK-LABEL: func @element_stays_on_the_device
// CHECK: linalg.generic
// CHECK:   %[[TOTAL:.+]] = tensor.extract
// CHECK:   %[[ROOT:.+]] = math.sqrt %[[TOTAL]]
// CHECK:   arith.divf %{{.+}}, %[[ROOT]]
func.func @element_stays_on_the_device(%x: tensor<8xf32>, %sum: tensor<f32>) -> tensor<8xf32> {
  %total = tensor.extract %sum[] : tensor<f32>
  %norm = math.sqrt %total : f32
  %r = linalg.generic {indexing_maps = [#i], iterator_types = ["parallel"]} outs(%x : tensor<8xf32>) {
  ^bb0(%a: f32):
    %scaled = arith.divf %a, %norm : f32
    linalg.yield %scaled : f32
  } -> tensor<8xf32>
  return %r : tensor<8xf32>
}
