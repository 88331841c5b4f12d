//===- Passes.td - The passes of Bufferize -----------------*- tablegen -*-===//

#ifndef RADDLE_PIPELINE_BUFFERIZE_PASSES_TD
#define RADDLE_PIPELINE_BUFFERIZE_PASSES_TD

include "mlir/Pass/PassBase.td"

def AssignBuffersPass : Pass<"raddle-assign-buffers", "::mlir::ModuleOp"> {
  let summary = "Give each tensor a buffer, and copy only where a read demands it";
  let description = [{
    Chooses the destination of each fusion, and decides which insertions, foralls
    and loops update their operand in place, from the uses that may still run
    and from what is known of their offsets. One-Shot Bufferize then rewrites
    the ops; its own analysis is not used.

    Afterwards there is no tensor outside fusion bodies. Each result is a whole
    buffer of its own or a writable argument, each other buffer of the host is
    freed after its last use, and each `memref.copy` has a `raddle.reason`.
    Branches and loops yield a memref only where the buffer depends on the path.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::bufferization::BufferizationDialect",
    "::mlir::memref::MemRefDialect",
    "::mlir::scf::SCFDialect",
    "::mlir::tensor::TensorDialect",
    "::raddle::RaddleDialect"
  ];
}

def VerifyBuffersPass : Pass<"raddle-verify-buffers", "::mlir::ModuleOp"> {
  let summary = "Check bufferization against the program on tensors";
  let description = [{
    Bufferizes a copy of the module and rehearses both versions of each function
    on the same seeded inputs, with each fusion's outputs a hash of all that it
    reads. Reports a fusion or a result that gets other elements than it should,
    a write to read-only memory, operands that overlap, a use after free, a leak,
    and a function that no input gets to the end of. Changes nothing.

    A function with the attribute `bufferizes = @f` is checked against `@f`
    instead; their fusions must have matching `id`s.
  }];
  let options = [
    Option<"numSamples", "samples", "unsigned", "24", "How many inputs to try">
  ];
}

#endif // RADDLE_PIPELINE_BUFFERIZE_PASSES_TD
