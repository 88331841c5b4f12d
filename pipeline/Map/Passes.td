//===- Passes.td - The passes of Map -----------------------*- tablegen -*-===//

#ifndef RADDLE_PIPELINE_MAP_PASSES_TD
#define RADDLE_PIPELINE_MAP_PASSES_TD

include "mlir/Pass/PassBase.td"

def ElectLeadersPass : Pass<"raddle-elect-leaders", "::mlir::ModuleOp"> {
  let summary = "Gives the writes of a whole team to one of its threads";
  let description = [{
    Every thread of a block or a warp runs the code that stands between its
    foralls, but a write must take effect once. Each run of such writes, with
    what only they need, moves into a forall of one iteration. Scalars that the
    run gives to the rest of the team pass through a temporary.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::gpu::GPUDialect"];
}

def PlaceTemporariesPass
    : Pass<"raddle-place-temporaries", "::mlir::ModuleOp"> {
  let summary = "Finds memory for the buffers that a kernel allocates";
  let description = [{
    A small buffer of one thread becomes a `memref.alloca`. A buffer that a
    block or a warp shares becomes a view of shared memory, which is reused by
    lifetime once space is worth more than a barrier. What fits neither goes to
    a scratch area in global memory; the launch then has a bounded number of
    blocks, which loop. A buffer in `#gpu.address_space<workgroup>` that does
    not fit is an error.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::gpu::GPUDialect"];
}

def PlaceBarriersPass : Pass<"raddle-place-barriers", "::mlir::ModuleOp"> {
  let summary = "Turns the joins of inner foralls into barriers";
  let description = [{
    Puts a barrier between two steps of a block or a warp if one thread may
    touch an element that another has touched, and either writes; across the
    trips of a loop too. It is a warp barrier if the two threads are always of
    one warp. Barriers stand only in code that the whole team runs, and a second
    run adds none.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::gpu::GPUDialect",
    "::mlir::NVVM::NVVMDialect"];
}

def CallRollsPass : Pass<"raddle-call-rolls", "::mlir::ModuleOp"> {
  let summary = "Ends a team once one of its threads has failed a check";
  let description = [{
    A thread that fails a check exits. The next barrier of its warp, and that of
    its block, are marked `raddle.roll_call`: if a thread is missing there, the
    others exit too. Such a barrier is added where none comes between a check
    and a shuffle, a matrix instruction or the test of a team's `scf.while`.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::gpu::GPUDialect",
    "::mlir::NVVM::NVVMDialect"];
}

def DistributeForallsPass
    : Pass<"raddle-distribute-foralls", "::mlir::ModuleOp"> {
  let summary = "Replaces inner foralls by code on the thread's number";
  let description = [{
    A forall with one iteration for each member of its team becomes straight
    code, one with fewer gets a guard, and one that may have more gets a loop.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::gpu::GPUDialect"];
}

def InvertDivisorsPass : Pass<"raddle-invert-divisors", "::mlir::ModuleOp"> {
  let summary = "Multiplies by an inverse where a kernel would divide";
  let description = [{
    For an unsigned division or remainder of 32 or 64 bits whose divisor the
    host can compute. The result is exact for every dividend.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

def OutlineKernelsPass : Pass<"raddle-outline-kernels", "::mlir::ModuleOp"> {
  let summary = "Replaces each block forall by a kernel and its launch";
  let description = [{
    Grids have one axis and are never empty. Constants and views are copied into
    the kernel; other values that it needs become its arguments. A kernel is
    named by `raddle.name`, or else by its function and source line.

    A forall with more iterations than a grid has blocks takes several launches.
    For a named one, which comes from a schedule and would need more memory than
    any GPU has to get that far, the count is only checked.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::gpu::GPUDialect"];
}

def KeepOnDevicePass : Pass<"raddle-keep-on-device", "::mlir::ModuleOp"> {
  let summary = "Moves to the device what the host would wait for";
  let description = [{
    A kernel computes for itself the scalars that the host would have loaded for
    it. A loop or a branch that depends on such values, and a loop of short
    launches, becomes one persistent kernel if all its kernels are light, and
    else a `raddle.conditional`. Its buffers are allocated ahead, for their
    bounds. Each `memref.load` that is left on the host says why in
    `raddle.wait`.

    A kernel whose loops or addresses depend on what other kernels write does
    nothing once a check has failed in an earlier one.
  }];
  let options = [
    Option<"hostControl", "host-control", "bool", "false",
           "Move nothing, and only guard kernels against earlier failures">];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::cf::ControlFlowDialect",
    "::mlir::gpu::GPUDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::memref::MemRefDialect", "::mlir::NVVM::NVVMDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect",
    "::raddle::RaddleDialect"];
}

def OverlapLaunchesPass : Pass<"raddle-overlap-launches", "::mlir::ModuleOp"> {
  let summary = "Lets a short kernel start while the one before it ends";
  let description = [{
    On sm_90, a launch of at most one wave of blocks that may follow another is
    marked `raddle.overlapping`. Its kernel begins with `griddepcontrol.wait`,
    and then lets the next one start.
  }];
  let dependentDialects = ["::mlir::NVVM::NVVMDialect"];
}

def PlanMemoryPass : Pass<"raddle-plan-memory", "::mlir::ModuleOp"> {
  let summary = "Put the temporaries of the host in one arena";
  let description = [{
    Replaces the allocations that are freed in their own block, in loops and
    branches too, by views of one allocation, at offsets that are reused once a
    temporary is dead. A dynamic size is computed ahead, as 0 where the code
    will not be reached. A buffer whose size or reachability depends on a later
    result, or that a loop carries, stays an allocation of its own.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect"];
}

#endif // RADDLE_PIPELINE_MAP_PASSES_TD
