// RUN: raddle-opt %s --raddle-expand-arithmetic | FileCheck %s

gpu.module @kernels {
  // CHECK-LABEL:   func @each_element_in_f32
  // CHECK-COUNT-2: llvm.call @__nv_erff(%{{.*}}) : (f32) -> f32
  // CHECK:         vector.from_elements
  func.func @each_element_in_f32(%x: vector<2xbf16>) -> vector<2xbf16> {
    %r = math.erf %x : vector<2xbf16>
    return %r : vector<2xbf16>
  }

  // CHECK-LABEL: func @approximate_on_request
  // CHECK-NEXT:  @__nv_expf(
  // CHECK-NEXT:  arith.constant 1.44269502
  // CHECK-NEXT:  arith.mulf
  // CHECK-NEXT:  "llvm.nvvm.ex2.approx.ftz"
  // CHECK-NEXT:  @__nv_exp(
  func.func @approximate_on_request(%x: f32, %y: f64) -> (f32, f32, f64) {
    %exact = math.exp %x : f32
    %fast = math.exp %x fastmath<afn> : f32
    %wide = math.exp %y fastmath<afn> : f64
    return %exact, %fast, %wide : f32, f32, f64
  }

  // CHECK-LABEL:   func @small_powers
  // CHECK-NOT:     llvm.call
  // CHECK-COUNT-3: arith.mulf
  // CHECK-NEXT:    return
  func.func @small_powers(%x: f32) -> (f32, f32) {
    %two = arith.constant 2.0 : f32
    %three = arith.constant 3 : i32
    %square = math.powf %x, %two : f32
    %cube = math.fpowi %x, %three : f32, i32
    return %square, %cube : f32, f32
  }

  // CHECK-LABEL: func @division_cannot_trap_here
  // CHECK-NEXT:  arith.divsi %arg0, %arg1
  func.func @division_cannot_trap_here(%a: i32, %b: i32) -> i32 {
    %r = arith.divsi %a, %b : i32
    return %r : i32
  }
}

// CHECK-LABEL: func @host
// CHECK:       llvm.call @raddle.import.fmodf(
// CHECK-NEXT:  arith.constant 3
// CHECK-NEXT:  arith.remsi
// CHECK:       cf.assert %{{.*}}, "integer division by zero"
// CHECK:       %[[SAFE:.*]] = arith.select
// CHECK-NEXT:  arith.divsi %arg1, %[[SAFE]]
// CHECK-NOT:   floordivsi
func.func @host(%x: f32, %a: i32, %b: i32) -> (f32, i32, i32) {
  %r = arith.remf %x, %x : f32
  %three = arith.constant 3 : i32
  %safe = arith.remsi %a, %three : i32
  %q = arith.floordivsi %a, %b : i32
  return %r, %safe, %q : f32, i32, i32
}
