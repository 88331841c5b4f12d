// RUN: raddle-opt %s --raddle-expand-tensor-ops --raddle-normalize-generics --raddle-pack-operands | FileCheck %s

// CHECK-LABEL: func @channels_first
// CHECK: %[[FILTERS:.*]] = linalg.generic {{.*}} outs(%{{.*}} : tensor<128x3x3x64xf16>) attrs = {raddle.packed}
// CHECK: %[[IMAGE:.*]] = linalg.generic {{.*}} outs(%{{.*}} : tensor<32x58x58x64xf16>) attrs = {raddle.packed}
// CHECK: linalg.generic {{.*}} ins(%[[IMAGE]], %[[FILTERS]]
func.func @channels_first(%x: tensor<32x64x58x58xf16>, %w: tensor<128x64x3x3xf16>, %y: tensor<32x128x56x56xf32>) -> tensor<32x128x56x56xf32> {
  %r = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<32x64x58x58xf16>, tensor<128x64x3x3xf16>) outs(%y : tensor<32x128x56x56xf32>) -> tensor<32x128x56x56xf32>
  return %r : tensor<32x128x56x56xf32>
}

// CHECK-LABEL: func @odd_depth
// CHECK: tensor.pad %{{.*}} low[0, 0] high[0, 7]
// CHECK: tensor.pad %{{.*}} low[0, 0] high[7, 0]
// CHECK: ins({{.*}} : tensor<1024x1008xf16>, tensor<1024x1008xf16>)
func.func @odd_depth(%a: tensor<1024x1001xf16>, %b: tensor<1001x1024xf16>, %c: tensor<1024x1024xf32>) -> tensor<1024x1024xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<1024x1001xf16>, tensor<1001x1024xf16>) outs(%c : tensor<1024x1024xf32>) -> tensor<1024x1024xf32>
  return %r : tensor<1024x1024xf32>
}

// CHECK-LABEL: func @bytes_are_converted_once
// CHECK: ins(%{{.*}} : tensor<1024x1024xi8>) outs(%{{.*}} : tensor<1024x1024xf16>) attrs = {raddle.packed}
// CHECK-NOT: raddle.packed
func.func @bytes_are_converted_once(%a: tensor<1024x1024xf16>, %b: tensor<1024x1024xi8>, %c: tensor<1024x1024xf32>) -> tensor<1024x1024xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<1024x1024xf16>, tensor<1024x1024xi8>) outs(%c : tensor<1024x1024xf32>) -> tensor<1024x1024xf32>
  return %r : tensor<1024x1024xf32>
}

// CHECK-LABEL: func @aligned
// CHECK-NOT: raddle.packed
func.func @aligned(%a: tensor<1024x1024xf16>, %b: tensor<1024x1024xf16>, %c: tensor<1024x1024xf32>) -> tensor<1024x1024xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<1024x1024xf16>, tensor<1024x1024xf16>) outs(%c : tensor<1024x1024xf32>) -> tensor<1024x1024xf32>
  return %r : tensor<1024x1024xf32>
}

// CHECK-LABEL: func @small
// CHECK-NOT: raddle.packed
func.func @small(%a: tensor<300x101xf16>, %b: tensor<101x300xf16>, %c: tensor<300x300xf32>) -> tensor<300x300xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<300x101xf16>, tensor<101x300xf16>) outs(%c : tensor<300x300xf32>) -> tensor<300x300xf32>
  return %r : tensor<300x300xf32>
}

// CHECK-LABEL: func @read_once
// CHECK-NOT: raddle.packed
func.func @read_once(%a: tensor<32x8192xf16>, %b: tensor<8192x8192xi8>, %c: tensor<32x8192xf32>) -> tensor<32x8192xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<32x8192xf16>, tensor<8192x8192xi8>) outs(%c : tensor<32x8192xf32>) -> tensor<32x8192xf32>
  return %r : tensor<32x8192xf32>
}
