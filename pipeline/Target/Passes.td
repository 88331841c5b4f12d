//===- Passes.td - The passes of Target --------------------*- tablegen -*-===//

#ifndef RADDLE_PIPELINE_TARGET_PASSES_TD
#define RADDLE_PIPELINE_TARGET_PASSES_TD

include "mlir/Pass/PassBase.td"

def AnnotateParametersPass
    : Pass<"raddle-annotate-parameters", "::mlir::ModuleOp"> {
  let summary = "Mark kernel buffers that are aligned, or that stay unwritten";
  let description = [{
    Traces each buffer that a launch passes back to its allocation. A parameter
    gets `llvm.noalias` and `llvm.readonly` if, at every launch, nothing that
    the kernel writes can share memory with it; its loads then become
    `ld.global.nc`. It gets `llvm.align` if its base is always 16-byte aligned.
  }];
  let dependentDialects = ["::mlir::LLVM::LLVMDialect"];
}

def NumberChecksPass : Pass<"raddle-number-checks", "::mlir::ModuleOp"> {
  let summary = "Move the messages of kernels' assertions to their launches";
  let description = [{
    Each `cf.assert` of a kernel gets a number, `check`, and loses its message.
    Each launch gets the list `checks` of those messages with their source
    positions. Kernels that differ only there can then be merged.
  }];
}

def MergeKernelsPass : Pass<"raddle-merge-kernels", "::mlir::ModuleOp"> {
  let summary = "Keep one of each set of kernels that differ only in locations";
  let description = [{
    Also drops kernels that are never launched, and gives the rest names that
    are PTX identifiers.
  }];
}

def ExpandArithmeticPass
    : Pass<"raddle-expand-arithmetic", "::mlir::ModuleOp"> {
  let summary = "Rewrite the arithmetic that LLVM has no instruction for";
  let description = [{
    Transcendental functions and `remf` become calls, one for each element: of
    libdevice in a kernel, and of libm on the host. f16 and bf16 go through f32.
    Only the `afn` flag selects an approximation. Integer powers, rounding
    divisions, and roundings that LLVM would get wrong are spelled out. On the
    host, a division by zero fails the call, and one that overflows wraps around.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
    "::mlir::cf::ControlFlowDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::math::MathDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect"];
}

def BatchReadsPass : Pass<"raddle-batch-reads", "::mlir::ModuleOp"> {
  let summary = "Let the host's reads of device memory share a wait";
  let description = [{
    A `memref.load` on the host queues a copy, and the host waits only at the
    first use of its value. This pass sinks the arithmetic on such values as far
    as it can, so that more loads and launches are queued before that wait.
  }];
}

def LowerControlFlowPass
    : Pass<"raddle-lower-control-flow", "::mlir::ModuleOp"> {
  let summary = "Turn structured control flow into branches";
  let description = [{
    Unlike `convert-scf-to-cf`, it takes linear time, and keeps all 64 bits of
    an `scf.index_switch`.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
    "::mlir::cf::ControlFlowDialect"];
}

def ApplyAbiPass : Pass<"raddle-apply-abi", "::mlir::ModuleOp"> {
  let summary = "Replace memrefs by pointers, and launches by runtime calls";
  let description = [{
    A memref becomes a pointer and its dynamic offset, extents and strides, of
    which a kernel takes only those that it uses. The entry becomes a function
    of one `abi::Frame`, which allocates, copies, reads and launches through the
    services of `runtime/Abi.h`. The module's attributes `raddle.entry`,
    `raddle.constants` and `raddle.sites` keep what the artifact must describe.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
    "::mlir::cf::ControlFlowDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::NVVM::NVVMDialect"];
}

def ConvertToLlvmPass : Pass<"raddle-convert-to-llvm", "::mlir::ModuleOp"> {
  let summary = "Convert what is left to the llvm and nvvm dialects";
  let description = [{
    Applies upstream's conversions to kernels and host code, and gives each
    kernel the scope that turns its locations into `.loc` lines.
  }];
  let dependentDialects = ["::mlir::arith::ArithDialect",
    "::mlir::LLVM::LLVMDialect", "::mlir::NVVM::NVVMDialect",
    "::mlir::ub::UBDialect", "::mlir::vector::VectorDialect"];
}

#endif // RADDLE_PIPELINE_TARGET_PASSES_TD
