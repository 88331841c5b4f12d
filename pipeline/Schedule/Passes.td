//===- Passes.td - The passes of Schedule ------------------*- tablegen -*-===//

#ifndef RADDLE_PIPELINE_SCHEDULE_PASSES_TD
#define RADDLE_PIPELINE_SCHEDULE_PASSES_TD

include "mlir/Pass/PassBase.td"

def AssignMappingPass : Pass<"raddle-assign-mapping", "::mlir::ModuleOp"> {
  let summary = "Gives every forall a place on the GPU";
  let description = [{
    Afterwards each outermost forall is mapped to blocks and has its block size
    in `raddle.threads`. Each inner one is mapped to warps, threads or lanes, or
    has become a loop.

    A mapping that is there is kept. Without one, an iteration goes to a thread,
    a warp or a block, by how many threads it can keep busy, and the axis that
    indexes adjacent elements goes to adjacent threads.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::gpu::GPUDialect"];
}

#endif // RADDLE_PIPELINE_SCHEDULE_PASSES_TD
