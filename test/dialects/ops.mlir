// RUN: raddle-opt %s --split-input-file --verify-diagnostics | raddle-opt --split-input-file | FileCheck %s

// CHECK-LABEL: func @graph
// CHECK: raddle.graph -> f32
// CHECK-NEXT: arith.addf %[[SQUARE:.+]], %[[SQUARE]]
// CHECK-NEXT: %[[SQUARE]] = arith.mulf
func.func @graph(%x: f32) -> f32 {
  %r = raddle.graph -> f32 {
    %twice = arith.addf %square, %square : f32
    %square = arith.mulf %x, %x : f32
    raddle.yield %twice : f32
  }
  return %r : f32
}

// -----

// CHECK-LABEL: func @fusion_on_memrefs
// CHECK: raddle.fusion ins({{.*}}) outs({{.*}}) extents({{.*}}) attributes {may_overwrite = {{\[\[}}0, 0]]}
func.func @fusion_on_memrefs(%x: memref<?xf32, strided<[2]>>, %y: memref<?xf32>, %n: index) {
  raddle.fusion ins(%x : memref<?xf32, strided<[2]>>) outs(%y : memref<?xf32>) extents(%n, %n)
      attributes {may_overwrite = [[0, 0]]} {
  ^bb0(%a: tensor<?xf32>):
    raddle.yield %a : tensor<?xf32>
  }
  return
}

// -----

func.func @missing_extent(%x: memref<?xf32>, %n: index) {
  // expected-error @below {{expects an extent for each dynamic dimension}}
  raddle.fusion ins(%x : memref<?xf32>) outs(%x : memref<?xf32>) extents(%n) {
  ^bb0(%a: tensor<?xf32>):
    raddle.yield %a : tensor<?xf32>
  }
  return
}

// -----

func.func @yield_of_another_shape(%x: memref<4xf32>, %y: memref<5xf32>) {
  // expected-error @below {{expects to yield a tensor like each output}}
  raddle.fusion ins(%x : memref<4xf32>) outs(%y : memref<5xf32>) {
  ^bb0(%a: tensor<4xf32>):
    raddle.yield %a : tensor<4xf32>
  }
  return
}

// -----

func.func @no_such_output(%x: memref<4xf32>) {
  // expected-error @below {{expects [0, 1] to be [input, output]}}
  raddle.fusion ins(%x : memref<4xf32>) outs(%x : memref<4xf32>) attributes {may_overwrite = [[0, 1]]} {
  ^bb0(%a: tensor<4xf32>):
    raddle.yield %a : tensor<4xf32>
  }
  return
}

// -----

// expected-error @below {{unknown target "sm_70"; Raddle compiles for sm_80, sm_90}}
module attributes {raddle.target = "sm_70"} {}
