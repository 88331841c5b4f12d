//===- Passes.td - Calls of the user's own kernels ---------*- tablegen -*-===//

#ifndef RADDLE_PIPELINE_EXTERNAL_PASSES_TD
#define RADDLE_PIPELINE_EXTERNAL_PASSES_TD

include "mlir/Pass/PassBase.td"

def FindExternalsPass : Pass<"raddle-find-externals", "mlir::ModuleOp"> {
  let summary = "Turn calls of `raddle.external` functions into their own op";
  let description = [{
    The functions go, so that inlining leaves only the entry.
  }];
  let dependentDialects = ["raddle::RaddleDialect"];
}

def WrapExternalsPass : Pass<"raddle-wrap-externals", "mlir::func::FuncOp"> {
  let summary = "Give each external call a fusion of its own";
  let description = [{
    Bufferize then treats it as a kernel that overwrites none of its inputs.
  }];
  let dependentDialects = [
    "mlir::arith::ArithDialect", "mlir::tensor::TensorDialect"];
}

def UnwrapExternalsPass : Pass<"raddle-unwrap-externals", "mlir::ModuleOp"> {
  let summary = "Turn the fusion of an external call into a call on buffers";
  let description = [{
    A buffer that may be strided or misaligned goes through a dense copy.
  }];
  let dependentDialects = ["mlir::memref::MemRefDialect"];
}

#endif // RADDLE_PIPELINE_EXTERNAL_PASSES_TD
