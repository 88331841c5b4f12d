// RUN: raddle-opt %s --raddle-expand-tensor-ops | FileCheck %s

// CHECK-LABEL: func @elementwise_with_a_scalar
// CHECK: linalg.generic
// CHECK:   arith.select {{.*}} : f32
func.func @elementwise_with_a_scalar(%c: i1, %x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %r = arith.select %c, %x, %y : tensor<?xf32>
  return %r : tensor<?xf32>
}

// CHECK-LABEL: func @splats_need_no_memory
// CHECK: linalg.generic
// CHECK:   arith.constant 2.0{{.*}} : f32
// CHECK: arith.constant dense<[1, 2]>
func.func @splats_need_no_memory() -> (tensor<8xf32>, tensor<2xi32>) {
  %splat = arith.constant dense<2.0> : tensor<8xf32>
  %table = arith.constant dense<[1, 2]> : tensor<2xi32>
  return %splat, %table : tensor<8xf32>, tensor<2xi32>
}

// The shape is read before it becomes a tensor on the device.
// CHECK-LABEL: func @reshape
// CHECK-SAME: %[[ROWS:[^:]+]]: index
// CHECK: %[[FLAT:.+]] = tensor.collapse_shape
// CHECK: tensor.expand_shape %[[FLAT]] {{.*}} output_shape [%[[ROWS]], 6]
func.func @reshape(%rows: index, %x: tensor<?x4xf32>) -> tensor<?x6xf32> {
  %c6 = arith.constant 6 : index
  %shape = tensor.from_elements %rows, %c6 : tensor<2xindex>
  %r = tensor.reshape %x(%shape) : (tensor<?x4xf32>, tensor<2xindex>) -> tensor<?x6xf32>
  return %r : tensor<?x6xf32>
}

// CHECK-LABEL: func @padding
// CHECK: tensor.pad
// CHECK-NOT: tensor.pad
// CHECK: linalg.generic
// CHECK:   scf.if
// CHECK:     tensor.extract
// CHECK:   else
// CHECK:     arith.index_cast
func.func @padding(%x: tensor<4xi32>, %value: i32) -> (tensor<6xi32>, tensor<6xi32>) {
  %uniform = tensor.pad %x low[1] high[1] {
  ^bb0(%i: index):
    tensor.yield %value : i32
  } : tensor<4xi32> to tensor<6xi32>
  %varying = tensor.pad %x low[1] high[1] {
  ^bb0(%i: index):
    %position = arith.index_cast %i : index to i32
    tensor.yield %position : i32
  } : tensor<4xi32> to tensor<6xi32>
  return %uniform, %varying : tensor<6xi32>, tensor<6xi32>
}

// CHECK-LABEL: func @softmax
// CHECK-NOT: linalg.softmax
// CHECK-NOT: linalg.fill
// CHECK: return
func.func @softmax(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
  %r = linalg.softmax dimension(1) ins(%x : tensor<4x8xf32>) outs(%x : tensor<4x8xf32>) -> tensor<4x8xf32>
  return %r : tensor<4x8xf32>
}
