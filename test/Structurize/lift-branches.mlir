// RUN: raddle-opt %s --raddle-lift-branches --raddle-simplify \
// RUN:   | FileCheck %s --implicit-check-not=cf.br --implicit-check-not=cf.cond_br \
// RUN:       --implicit-check-not=tensor.empty --implicit-check-not=ub.unreachable

!T = tensor<4xf32>
func.func private @test() -> i1

// CHECK-LABEL: func @diamond_has_no_flag
// CHECK-NEXT:    %[[R:.*]] = scf.if %arg0 -> (tensor<4xf32>)
// CHECK:         return %[[R]]
func.func @diamond_has_no_flag(%p: i1, %x: !T) -> !T {
  cf.cond_br %p, ^left, ^right
^left:
  %a = math.exp %x : !T
  return %a : !T
^right:
  %b = math.log %x : !T
  return %b : !T
^dead:
  %c = math.sin %c : !T
  cf.br ^left
}

// CHECK-LABEL: func @irreducible_carries_one_tensor
// CHECK:         scf.while {{.*}} : (tensor<4xf32>, i1) -> tensor<4xf32>
// CHECK-DAG:       math.exp
// CHECK-DAG:       math.log
// CHECK-NOT:       math.
// CHECK:         return
func.func @irreducible_carries_one_tensor(%p: i1, %x: !T) -> !T {
  cf.cond_br %p, ^a(%x : !T), ^b(%x : !T)
^a(%s: !T):
  %exp = math.exp %s : !T
  %q = func.call @test() : () -> i1
  cf.cond_br %q, ^b(%exp : !T), ^exit(%exp : !T)
^b(%t: !T):
  %log = math.log %t : !T
  %r = func.call @test() : () -> i1
  cf.cond_br %r, ^a(%log : !T), ^exit(%log : !T)
^exit(%result: !T):
  return %result : !T
}

// The path that leaves has no use for the tensor, and hands on its latest version.
// CHECK-LABEL: func @exit_without_the_tensor
// CHECK:         %[[EXP:.*]] = linalg.exp
// CHECK:         } else {
// CHECK-NEXT:      scf.yield %[[EXP]] :
func.func @exit_without_the_tensor(%x: !T, %i: index) -> f32 {
  cf.br ^head(%x : !T)
^head(%t: !T):
  %exp = linalg.exp ins(%t : !T) outs(%t : !T) -> !T
  %first = tensor.extract %exp[%i] : !T
  %more = func.call @test() : () -> i1
  cf.cond_br %more, ^body, ^exit
^body:
  %log = linalg.log ins(%exp : !T) outs(%exp : !T) -> !T
  cf.br ^head(%log : !T)
^exit:
  return %first : f32
}

// CHECK-LABEL: func @traps_are_assertions
// CHECK-NEXT:    cf.assert %arg0, "not ready"
// CHECK-NEXT:    cf.assert %arg1, "reached code that is marked unreachable"
// CHECK-NEXT:    return
func.func @traps_are_assertions(%p: i1, %q: i1) {
  %false = arith.constant false
  cf.cond_br %p, ^next, ^complain
^next:
  cf.cond_br %q, ^done, ^trap
^done:
  return
^complain:
  cf.assert %false, "not ready"
  ub.unreachable
^trap:
  ub.unreachable
}

// The first case with a value wins, and no bit of the key is lost.
// CHECK-LABEL: func @wide_switch
// CHECK:         scf.index_switch
// CHECK-NEXT:    case 4294967296 {
// CHECK-NEXT:      math.exp
// CHECK-NOT:     case
// CHECK:         return
func.func @wide_switch(%key: i64, %x: !T) -> !T {
  cf.switch %key : i64, [default: ^same, 4294967296: ^exp, 4294967296: ^same]
^exp:
  %exp = math.exp %x : !T
  return %exp : !T
^same:
  return %x : !T
}

// CHECK-LABEL: func @region_and_select
// CHECK-NEXT:    scf.if %arg0
// CHECK-NOT:     scf.execute_region
// CHECK:         return
func.func @region_and_select(%p: i1, %x: !T, %y: !T) -> !T {
  %r = scf.execute_region -> !T {
    cf.br ^next
  ^next:
    %chosen = arith.select %p, %x, %y : !T
    scf.yield %chosen : !T
  }
  return %r : !T
}
