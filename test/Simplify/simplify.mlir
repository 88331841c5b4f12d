// RUN: raddle-opt %s --raddle-simplify | FileCheck %s

// CHECK-LABEL: func @constant_course
// CHECK-NEXT:    %[[NEGATED:.*]] = arith.negf %arg0
// CHECK-NEXT:    return %[[NEGATED]]
func.func @constant_course(%x: f32) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %c1 step %c1 iter_args(%a = %x) -> f32 {
    %first = arith.cmpi eq, %i, %c0 : index
    cf.assert %first, "one trip"
    %b = scf.if %first -> f32 {
      %negated = arith.negf %a : f32
      scf.yield %negated : f32
    } else {
      scf.yield %a : f32
    }
    scf.yield %b : f32
  }
  return %r : f32
}

// CHECK-LABEL: func @dead_cycle_and_passed_memref
// CHECK:         scf.for %{{.*}} step %{{[a-z0-9]*}} {
// CHECK-NEXT:      memref.store %{{.*}}, %arg0[]
// CHECK-NEXT:    }
// CHECK-NEXT:    return %arg0
func.func @dead_cycle_and_passed_memref(%m: memref<index>, %n: index) -> memref<index> {
  %c1 = arith.constant 1 : index
  %r:2 = scf.for %i = %c1 to %n step %c1 iter_args(%sum = %n, %same = %m) -> (index, memref<index>) {
    %next = arith.addi %sum, %i : index
    memref.store %i, %same[] : memref<index>
    scf.yield %next, %same : index, memref<index>
  }
  return %r#1 : memref<index>
}

// CHECK-LABEL: func @loads_stay_apart
// CHECK-COUNT-2: memref.load
func.func @loads_stay_apart(%m: memref<f32>, %x: f32) -> (f32, f32) {
  %a = memref.load %m[] : memref<f32>
  memref.store %x, %m[] : memref<f32>
  %b = memref.load %m[] : memref<f32>
  return %a, %b : f32, f32
}

// CHECK-LABEL: func @work_merges_and_buffers_do_not
// CHECK-COUNT-2: tensor.empty
// CHECK:         %[[EXP:.*]] = linalg.exp
// CHECK-NEXT:    return %{{.*}}, %{{.*}}, %[[EXP]], %[[EXP]]
!T = tensor<4xf32>
func.func @work_merges_and_buffers_do_not(%x: !T) -> (!T, !T, !T, !T) {
  %a = tensor.empty() : !T
  %b = tensor.empty() : !T
  %c = linalg.exp ins(%x : !T) outs(%x : !T) -> !T
  %d = linalg.exp ins(%x : !T) outs(%x : !T) -> !T
  return %a, %b, %c, %d : !T, !T, !T, !T
}

// CHECK-LABEL: func @tensors_stay_in_fusions
// CHECK:         arith.constant dense<1.0
// CHECK:         raddle.fusion
// CHECK-NEXT:      arith.constant dense<1.0
func.func @tensors_stay_in_fusions(%x: !T) -> (!T, !T) {
  %outside = arith.constant dense<1.0> : !T
  %r = raddle.fusion outs(%x : !T) {
    %inside = arith.constant dense<1.0> : !T
    raddle.yield %inside : !T
  } -> !T
  return %outside, %r : !T, !T
}

// CHECK-LABEL: func @graph
// CHECK:         %[[SUM:.*]] = arith.addf %[[EXP:.*]], %[[EXP]] :
// CHECK-NEXT:    %[[EXP]] = math.exp
// CHECK-NEXT:    raddle.yield %[[SUM]], %[[SUM]]
func.func @graph(%x: f32) -> (f32, f32) {
  %r:2 = raddle.graph -> f32, f32 {
    %c = arith.addf %a, %b : f32
    %d = arith.addf %b, %a : f32
    %a = math.exp %x : f32
    %b = math.exp %x : f32
    raddle.yield %c, %d : f32, f32
  }
  return %r#0, %r#1 : f32, f32
}

// Neither block dominates the other.
// CHECK-LABEL: func @sibling_blocks
// CHECK-COUNT-2: math.exp
func.func @sibling_blocks(%p: i1, %x: f32) -> f32 {
  cf.cond_br %p, ^left, ^right
^left:
  %a = math.exp %x : f32
  return %a : f32
^right:
  %b = math.exp %x : f32
  return %b : f32
}

// CHECK-LABEL: func @cheap_arms_are_selected
// CHECK:         arith.addi
// CHECK:         scf.if
// CHECK-NEXT:      arith.divsi
func.func @cheap_arms_are_selected(%p: i1, %x: i32, %y: i32) -> i32 {
  %a = scf.if %p -> i32 {
    %sum = arith.addi %x, %y : i32
    scf.yield %sum : i32
  } else {
    scf.yield %x : i32
  }
  %b = scf.if %p -> i32 {
    %quotient = arith.divsi %a, %y : i32
    scf.yield %quotient : i32
  } else {
    scf.yield %a : i32
  }
  return %b : i32
}

// CHECK-LABEL: func @rounded_constants
// CHECK:         %[[NEAREST:.*]] = arith.constant 1.000000e-01 : f32
// CHECK:         %[[DOWN:.*]] = arith.truncf %{{.*}} downward
// CHECK-NEXT:    return %[[NEAREST]], %[[DOWN]]
func.func @rounded_constants() -> (f32, f32) {
  %tenth = arith.constant 0.1 : f64
  %nearest = arith.truncf %tenth : f64 to f32
  %down = arith.truncf %tenth downward : f64 to f32
  return %nearest, %down : f32, f32
}
