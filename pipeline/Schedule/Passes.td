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

def BoundExtentsPass : Pass<"raddle-bound-extents"> {
  let summary = "Make the bounds of sizes that the device computes explicit";
  let description = [{
    After `cf.assert(%n <= %m)`, under such a condition, or after the checks of
    a slice of `%n` out of `%m` elements, `%n` becomes `min(%n, %m)`. Buffers
    and grids can then be made for `%m` without a wait for `%n`.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

def LowerCopiesPass : Pass<"raddle-lower-copies"> {
  let summary = "Turn copies into fusions";
  let description = [{
    A `memref.copy` that is strided, or inside a forall, becomes a fusion that
    yields its input. One between contiguous memrefs on the host is left to the
    driver.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::raddle::RaddleDialect"];
}

def OffloadScalarCodePass : Pass<"raddle-offload-scalar-code"> {
  let summary = "Run element-wise host code in a kernel";
  let description = [{
    Stores of single elements, and loops that load or store them and launch
    nothing, run in order in one thread of the GPU.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::gpu::GPUDialect",
    "::mlir::scf::SCFDialect", "::raddle::RaddleDialect"];
}

def ScheduleFusionsPass : Pass<"raddle-schedule-fusions"> {
  let summary = "Turn each fusion into a nest of foralls";
  let description = [{
    A fusion on the host becomes a forall over blocks around one over threads.
    One inside a user's forall is spread over the threads of that block or warp,
    or runs in its one thread. The schedule follows from the most demanding op:
    a contraction, a reduction, or neither.

    Its parameters are those that a tuning record has for the fusion, or that its
    `raddle.schedule` names, or else the cost model's.
  }];
  let options = [
    Option<"record", "tuning", "std::string", "", "The path of a tuning record">];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::gpu::GPUDialect",
    "::mlir::math::MathDialect", "::mlir::memref::MemRefDialect",
    "::mlir::nvgpu::NVGPUDialect", "::mlir::NVVM::NVVMDialect",
    "::mlir::scf::SCFDialect", "::mlir::ub::UBDialect",
    "::mlir::vector::VectorDialect"];
}

#endif // RADDLE_PIPELINE_SCHEDULE_PASSES_TD
