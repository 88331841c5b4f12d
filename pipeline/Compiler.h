//===- Compiler.h - From a module to an artifact ----------------*- C++ -*-===//
//
// All that a framework needs to embed Raddle; docs/cpp.md walks through it.
// Pipeline.h has the single stages.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_COMPILER_H
#define RADDLE_PIPELINE_COMPILER_H

#include "pipeline/Pipeline.h"
#include "pipeline/Target/Artifact.h"
#include "llvm/Support/Error.h"

namespace raddle {

/// Returns the names in a list such as "sm_80,sm_90", oldest first, once each.
llvm::Expected<llvm::SmallVector<std::string>> splitArchs(llvm::StringRef list);

/// Compiles `module`, which stays as it is, for each architecture that the
/// options list. Any context will do: what it lacks is registered. Errors go to
/// its diagnostic handlers.
mlir::FailureOr<Artifact> compile(mlir::ModuleOp module,
                                  const CompileOptions &options = {});

} // namespace raddle

#endif // RADDLE_PIPELINE_COMPILER_H
