// RUN: raddle-opt %s --raddle-print-flow-graph -o /dev/null | FileCheck %s --match-full-lines
// RUN: raddle-opt %s --raddle-print-flow-graph=dot -o /dev/null | FileCheck %s --check-prefix=DOT

// DOT:      digraph "branches" {
// DOT:        p0 [label="p0 cf.cond_br, live %arg0 %arg1 %arg2"];
// DOT:        p1 -> p4 [label="branch, %0 = %arg1"];

// CHECK-LABEL: flow graph of @branches
// CHECK:      p1 end, below p0, live %arg2
// CHECK-NEXT:   -> p4 branch, %0 = %arg1
// CHECK-NEXT:   -> p2 branch
// CHECK:      p4 func.return, below p1, live %0
// CHECK:      p6 cf.br, unreachable, live %arg1
func.func @branches(%p: i1, %x: f32, %y: f32) -> f32 {
  cf.cond_br %p, ^join(%x : f32), ^other
^other:
  cf.br ^join(%y : f32)
^join(%z: f32):
  return %z : f32
^dead:
  cf.br ^join(%x : f32)
}

// What only the other arm uses is dead in this one.
// CHECK-LABEL: flow graph of @arms
// CHECK:        -> p1 enter
// CHECK-NEXT:   -> p3 enter
// CHECK-NEXT: p1 scf.yield, below p0, live %arg1
// CHECK:        -> p5 exit, %0 = %arg1
// CHECK-NEXT: p3 scf.yield, below p0, live %arg2
// CHECK:      p5 func.return, below p0, live %0
func.func @arms(%p: i1, %x: f32, %y: f32) -> f32 {
  %z = scf.if %p -> f32 {
    scf.yield %x : f32
  } else {
    scf.yield %y : f32
  }
  return %z : f32
}

// A captured value lives around the loop, and the test dominates what follows.
// CHECK-LABEL: flow graph of @loop
// CHECK:      p2 end, below p1, live %arg0
// CHECK-DAG:    -> p3 repeat, %arg2 = %arg2
// CHECK-DAG:    -> p6 exit, %0 = %arg2
// CHECK:      p4 scf.yield, below p3, live %arg0 %1
// CHECK:      p6 func.return, below p2, live %0
func.func @loop(%p: i1, %x: f32) -> f32 {
  %r = scf.while (%a = %x) : (f32) -> f32 {
    scf.condition(%p) %a : f32
  } do {
  ^bb0(%b: f32):
    %c = arith.negf %b : f32
    scf.yield %c : f32
  }
  return %r : f32
}

// CHECK-LABEL: flow graph of @forall
// CHECK:        -> p1 fork, %arg3 = %arg0
// CHECK-NEXT: p1 scf.forall.in_parallel, below p0, parallel in p0, live %arg1 %arg2 %arg3
// CHECK:      p4 end, below p3, parallel in p0, live %arg1
// CHECK-NEXT:   -> p1 repeat
// CHECK-NEXT:   -> p5 join, %0 = %arg3
// CHECK-NEXT: p5 func.return, below p0, joins p0, live %0
func.func @forall(%t: tensor<4xf32>, %cell: tensor<1xf32>) -> tensor<4xf32> {
  %r = scf.forall (%i) in (4) shared_outs(%out = %t) -> tensor<4xf32> {
    scf.forall.in_parallel {
      tensor.parallel_insert_slice %cell into %out[%i] [1] [1] : tensor<1xf32> into tensor<4xf32>
    }
  }
  return %r : tensor<4xf32>
}

// Any op of a graph may come first or last, so no operand is lacking.
// CHECK-LABEL: flow graph of @graph
// CHECK:      p1 arith.negf, below p0, live %arg0 %1 %2
// CHECK:      p3 raddle.yield, below p2, live %arg0 %1 %2
// CHECK:      p5 func.return, below p0, live %0
func.func @graph(%x: f32) -> f32 {
  %r = raddle.graph -> f32 {
    %b = arith.negf %a : f32
    %a = math.exp %x : f32
    raddle.yield %b : f32
  }
  return %r : f32
}
