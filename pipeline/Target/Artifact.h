//===- Artifact.h - From lowered IR to text and artifacts -------*- C++ -*-===//
//
// Each function takes a module after the `raddle-target` pipeline and only
// reads it. A failure is reported through the context's diagnostics.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_TARGET_ARTIFACT_H
#define RADDLE_PIPELINE_TARGET_ARTIFACT_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Support/LLVM.h"
#include "pipeline/Options.h"

#include <cstdint>
#include <string>
#include <vector>

namespace raddle {

/// What a kernel takes from a multiprocessor.
struct KernelReport {
  std::string name;
  /// The name of its GpuTarget.
  std::string arch = {};
  /// Threads in a block.
  uint64_t threads = 0;
  /// Of one thread, as ptxas reports them.
  uint64_t registers = 0;
  uint64_t stackBytes = 0;
  uint64_t spillStoreBytes = 0;
  uint64_t spillLoadBytes = 0;
  /// Of one block, static and dynamic together.
  uint64_t sharedBytes = 0;
  /// The `mma.sync` and `wgmma.mma_async` instructions in its PTX.
  uint64_t tensorCoreInstructions = 0;
};

struct Artifact {
  /// The shared library, for a file or for raddleArtifactOpenBytes.
  std::string bytes;
  std::vector<KernelReport> kernels;
};

/// The files of the CUDA toolkit that a compilation uses.
struct Toolkit {
  std::string ptxas, libdevice;
};

/// Takes each from the options, or else from RADDLE_PTXAS and RADDLE_LIBDEVICE
/// in the environment, or else from where the build found it.
Toolkit findToolkit(const CompileOptions &options);

/// The optimized LLVM IR of the kernels, and then that of the host code.
mlir::FailureOr<std::string> emitLlvm(mlir::ModuleOp module,
                                      const CompileOptions &options = {});

/// All kernels as one PTX module. Needs no ptxas.
mlir::FailureOr<std::string> emitPtx(mlir::ModuleOp module,
                                     const CompileOptions &options = {});

/// `modules` are one program, lowered for different architectures.
mlir::FailureOr<Artifact> emitArtifact(llvm::ArrayRef<mlir::ModuleOp> modules,
                                       const CompileOptions &options = {});

} // namespace raddle

#endif // RADDLE_PIPELINE_TARGET_ARTIFACT_H
