// The faults that Structurize stays clear of. When a run of mlir-opt fails here, MLIR has mended one.
// RUN: split-file %s %t
// RUN: mlir-opt %t/exits.mlir --lift-cf-to-scf | FileCheck %s --check-prefix=EXITS
// RUN: mlir-opt %t/poison.mlir --lift-cf-to-scf | FileCheck %s --check-prefix=POISON
// RUN: not mlir-opt %t/key.mlir 2>&1 | FileCheck %s --check-prefix=KEY

// EXITS: cf.{{cond_br|switch}}
// POISON: ub.poison : tensor<4xf32>
// KEY: duplicate case value

//--- exits.mlir
func.func @f(%p: i1) {
  cf.cond_br %p, ^return, ^trap
^return:
  return
^trap:
  ub.unreachable
}

//--- poison.mlir
func.func @f(%p: i1, %x: tensor<4xf32>) -> tensor<4xf32> {
  cf.br ^head(%x : tensor<4xf32>)
^head(%t: tensor<4xf32>):
  cf.cond_br %p, ^body, ^exit
^body:
  %next = arith.negf %t : tensor<4xf32>
  cf.br ^head(%next : tensor<4xf32>)
^exit:
  return %t : tensor<4xf32>
}

//--- key.mlir
func.func @f(%key: index) {
  scf.index_switch %key
  case 1 {
    scf.yield
  }
  case 9223372036854775807 {
    scf.yield
  }
  default {
  }
  return
}
