// RUN: raddle-opt %s --split-input-file --raddle-input --verify-diagnostics | FileCheck %s

// What the entry cannot reach may be anything.
// CHECK-NOT:   @unused
// CHECK-LABEL: func.func @only_public
// CHECK-NEXT:    return
func.func private @unused(%v: vector<4xf32>) {
  func.call @unused(%v) : (vector<4xf32>) -> ()
  return
}
func.func @only_public() {
  return
^dead:
  %v = arith.constant dense<0.0> : vector<4xf32>
  func.call @unused(%v) : (vector<4xf32>) -> ()
  return
}

// -----

// expected-error @below {{the program has no @main; choose its entry with --entry}}
module {
  // expected-note @below {{@first could be the entry}}
  func.func @first() { return }
  // expected-note @below {{@second could be the entry}}
  func.func @second() { return }
}

// -----

// CHECK-LABEL: func @graph_with_nested_use
// CHECK-NEXT:    math.exp
// CHECK-NEXT:    scf.if
// CHECK-NOT:     raddle.
func.func @graph_with_nested_use(%p: i1, %x: f32) -> f32 {
  %r = raddle.graph -> f32 {
    %b = scf.if %p -> f32 {
      scf.yield %a : f32
    } else {
      scf.yield %x : f32
    }
    %a = math.exp %x : f32
    raddle.yield %b : f32
  }
  return %r : f32
}

// -----

// CHECK-LABEL: func @affine_and_index
// CHECK:         %[[Q:.*]] = arith.floordivsi %arg0
// CHECK:         %[[WHOLE:.*]] = arith.muli %[[Q]]
// CHECK:         arith.subi %arg0, %[[WHOLE]]
// CHECK:         arith.minsi
// CHECK:         arith.cmpi ult
func.func @affine_and_index(%i: index) -> i1 {
  %a = affine.min affine_map<(i) -> (i mod 3, 1)>(%i)
  %b = index.cmp ult(%a, %i)
  return %b : i1
}

// -----

// CHECK-LABEL: func @unsigned_tosa(%arg0: tensor<4xi8> {raddle.unsigned}) -> tensor<4xf32>
// CHECK:         linalg.generic
// CHECK-NOT:     unrealized
// CHECK:           arith.uitofp
func.func @unsigned_tosa(%x: tensor<4xui8>) -> tensor<4xf32> {
  %r = tosa.cast %x : (tensor<4xui8>) -> tensor<4xf32>
  return %r : tensor<4xf32>
}

// -----

!Image = tensor<1x?x?x2xf32>
func.func @tosa_without_lowering(%x: !Image, %zero: tensor<1xf32>) -> !Image {
  // expected-error @below {{'tosa.avg_pool2d' is not supported}}
  // expected-note @below {{express it in other tosa ops}}
  %r = tosa.avg_pool2d %x, %zero, %zero
      {acc_type = f32, kernel = array<i64: 2, 2>, pad = array<i64: 0, 0, 0, 0>,
       stride = array<i64: 1, 1>} : (!Image, tensor<1xf32>, tensor<1xf32>) -> !Image
  return %r : !Image
}

// -----

// CHECK-LABEL: func @buffers
// CHECK:         scf.forall
// CHECK:           memref.store
// CHECK-NOT:     memref.dealloc
func.func @buffers(%v: f32) -> tensor<4xf32> {
  %m = memref.alloc() : memref<4xf32>
  linalg.fill ins(%v : f32) outs(%m : memref<4xf32>)
  %t = bufferization.to_tensor %m restrict : memref<4xf32> to tensor<4xf32>
  memref.dealloc %m : memref<4xf32>
  return %t : tensor<4xf32>
}
