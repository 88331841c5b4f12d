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
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::scf::SCFDialect", "::mlir::tensor::TensorDialect",
    "::mlir::ub::UBDialect"];
}

#endif // RADDLE_PIPELINE_STRUCTURIZE_PASSES_TD
