//===- Passes.td - The passes of Structurize ---------------*- tablegen -*-===//

#ifndef RADDLE_PIPELINE_STRUCTURIZE_PASSES_TD
#define RADDLE_PIPELINE_STRUCTURIZE_PASSES_TD

include "mlir/Pass/PassBase.td"

def LiftBranchesPass : Pass<"raddle-lift-branches"> {
  let summary = "Turn any control-flow graph into scf ops";
  let description = [{
    Takes irreducible loops, any number of exits, dead blocks, `ub.unreachable`
    (which becomes a failed `cf.assert`) and `scf.execute_region`. Duplicates no
    code. Blocks share the values that carry their arguments, so a loop carries
    each tensor once, and a long run of early exits becomes a flat sequence.
    Loops come out as `scf.while`, tested at the bottom.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::bufferization::BufferizationDialect",
    "::mlir::cf::ControlFlowDialect", "::mlir::scf::SCFDialect",
    "::mlir::tensor::TensorDialect", "::mlir::ub::UBDialect"];
}

def RotateLoopsPass : Pass<"raddle-rotate-loops"> {
  let summary = "Move the test of an scf.while above the code that it guards";
  let description = [{
    Where the first region ends in an `scf.if` on the loop's own condition, one
    arm moves to the second region and the other to after the loop.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

def CountLoopsPass : Pass<"raddle-count-loops"> {
  let summary = "Turn counted scf.while loops into scf.for";
  let description = [{
    Takes counters that go up or down, signed or unsigned, tested before or
    after their step, at the top or the bottom. The counter's value after the
    loop is computed from the bounds. An `scf.for` over an integer type is made
    to count in `index`.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::ub::UBDialect"];
}

def ParallelizeLoopsPass : Pass<"raddle-parallelize-loops"> {
  let summary = "Turn loops over elements into foralls and reductions";
  let description = [{
    A nest of `scf.for` that reads and writes one element at a time becomes an
    `scf.forall` if each iteration keeps to its own elements, rows or columns,
    a `linalg.generic` if it only accumulates scalars, and a forall of atomic
    updates if it only accumulates integers into elements, as a histogram does.
    A nest that works on rows, tiles or small tensors, each iteration on its
    own, becomes a forall unless it has few iterations and large slices.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::bufferization::BufferizationDialect",
    "::mlir::linalg::LinalgDialect", "::mlir::memref::MemRefDialect",
    "::mlir::tensor::TensorDialect"];
}

def ExpandBodiesPass : Pass<"raddle-expand-bodies"> {
  let summary = "Turn ops whose bodies make tensors into foralls";
  let description = [{
    A linalg op or a `tensor.generate` that uses a tensor of its own for each
    element becomes an `scf.forall` over its parallel loops, with an `scf.for`
    for each reduction loop.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect"];
}

def PrintFlowGraphPass : Pass<"raddle-print-flow-graph", "::mlir::ModuleOp"> {
  let summary = "Print each function's flow graph";
  let description = [{
    Writes to standard output one line for each program point: the op that
    follows it, its immediate dominator, the forall whose iterations may be
    there together or have just joined, any operand that does not dominate it,
    and the values that are live. Its edges follow, with the
    values that they forward. `dot` writes the same graph for Graphviz.
  }];
  let options = [
    Option<"dot", "dot", "bool", "false", "Write Graphviz's language">
  ];
}

#endif // RADDLE_PIPELINE_STRUCTURIZE_PASSES_TD
