// DEFINE: %{run} = raddle run %s --device reference --entry

// RUN: %{run} swap_on_branch --input 3 | FileCheck %s --check-prefix SWAP
// Block arguments are assigned all at once.
// SWAP:      i32 = 2
// SWAP-NEXT: i32 = 1
func.func @swap_on_branch(%n: i32) -> (i32, i32) {
  %c1 = arith.constant 1 : i32
  %c2 = arith.constant 2 : i32
  cf.br ^loop(%c1, %c2, %n : i32, i32, i32)
^loop(%a: i32, %b: i32, %left: i32):
  %less = arith.subi %left, %c1 : i32
  cf.switch %left : i32, [default: ^loop(%b, %a, %less : i32, i32, i32), 0: ^done]
^done:
  return %a, %b : i32, i32
}

// RUN: %{run} near_overflow | FileCheck %s --check-prefix OVERFLOW
// 100, 110 and 120; then 100, 110, ..., 250 without a sign.
// OVERFLOW:      i8 = 120
// OVERFLOW-NEXT: i8 = -6
func.func @near_overflow() -> (i8, i8) {
  %from = arith.constant 100 : i8
  %to = arith.constant 127 : i8
  %all = arith.constant -1 : i8
  %step = arith.constant 10 : i8
  %0 = scf.for %i = %from to %to step %step iter_args(%last = %all) -> i8 : i8 {
    scf.yield %i : i8
  }
  %1 = scf.for unsigned %i = %from to %all step %step iter_args(%last = %all) -> i8 : i8 {
    scf.yield %i : i8
  }
  return %0, %1 : i8, i8
}

// RUN: %{run} wide_switch --input 4294967297 | FileCheck %s --check-prefix WIDE
// WIDE: i32 = 2
func.func @wide_switch(%tag: index) -> i32 {
  %r = scf.index_switch %tag -> i32
  case 1 {
    %c1 = arith.constant 1 : i32
    scf.yield %c1 : i32
  }
  default {
    %c2 = arith.constant 2 : i32
    scf.yield %c2 : i32
  }
  return %r : i32
}

// RUN: %{run} reductions --input 7 | FileCheck %s --check-prefix REDUCE
// REDUCE:      index = 16
// REDUCE-NEXT: index = 10
func.func @reductions(%n: index) -> (index, index) {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %0 = scf.parallel (%i) = (%c1) to (%n) step (%c2) init (%n) -> index {
    scf.reduce(%i : index) {
    ^bb0(%a: index, %b: index):
      %sum = arith.addi %a, %b : index
      scf.reduce.return %sum : index
    }
  }
  %all = affine.parallel (%i) = (0) to (min(symbol(%n), 5)) reduce ("addi") -> i64 {
    %wide = arith.index_cast %i : index to i64
    affine.yield %wide : i64
  }
  %1 = arith.index_cast %all : i64 to index
  return %0, %1 : index, index
}

// RUN: %{run} affine --input -7 | FileCheck %s --check-prefix AFFINE
// AFFINE: [-2, 1, -7, -1, -12]
func.func @affine(%x: index) -> tensor<5xindex> {
  %parts:2 = affine.delinearize_index %x into (4) : index, index
  %whole = affine.linearize_index [%parts#0, %parts#1] by (9, 4) : index
  %up = affine.apply affine_map<()[x] -> (x ceildiv 4)>()[%x]
  %c0 = arith.constant 0 : index
  // Adds the even ones of -7, ..., -1.
  %sum = affine.for %i = %x to 0 iter_args(%before = %c0) -> index {
    %after = affine.if affine_set<(i) : (i mod 2 == 0)>(%i) -> index {
      %more = arith.addi %before, %i : index
      affine.yield %more : index
    } else {
      affine.yield %before : index
    }
    affine.yield %after : index
  }
  %all = tensor.from_elements %parts#0, %parts#1, %whole, %up, %sum : tensor<5xindex>
  return %all : tensor<5xindex>
}

// RUN: %{run} calls --input 3 | FileCheck %s --check-prefix CALLS
// CALLS: i32 = 81
func.func private @square(%x: i32) -> i32 {
  %y = arith.muli %x, %x : i32
  return %y : i32
}
func.func @calls(%x: i32) -> i32 {
  %y = call @square(%x) : (i32) -> i32
  %z = call @square(%y) : (i32) -> i32
  return %z : i32
}

// RUN: %{run} graph --input 3 | FileCheck %s --check-prefix GRAPH
// GRAPH: i32 = 12
func.func @graph(%x: i32) -> i32 {
  %r = "raddle.graph"() ({
    %sum = scf.execute_region -> i32 {
      %inner = arith.addi %square, %x : i32
      scf.yield %inner : i32
    }
    %square = arith.muli %x, %x : i32
    "raddle.yield"(%sum) : (i32) -> ()
  }) : () -> i32
  return %r : i32
}

// RUN: %{run} tosa_loop --input 3 | FileCheck %s --check-prefix TOSA
// Squares until the value is at least 100.
// TOSA: tensor<i32> = [6561]
!one = tensor<i32>
func.func @tosa_loop(%x: i32) -> !one {
  %start = tensor.splat %x : !one
  %limit = "tosa.const"() {values = dense<100> : !one} : () -> !one
  %shift = "tosa.const"() {values = dense<0> : tensor<1xi8>} : () -> tensor<1xi8>
  %end = "tosa.while_loop"(%start) ({
  ^bb0(%value: !one):
    %small = tosa.greater %limit, %value : (!one, !one) -> tensor<i1>
    tosa.yield %small : tensor<i1>
  }, {
  ^bb0(%value: !one):
    %square = tosa.mul %value, %value, %shift : (!one, !one, tensor<1xi8>) -> !one
    tosa.yield %square : !one
  }) : (!one) -> !one
  return %end : !one
}
