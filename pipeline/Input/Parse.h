//===- Parse.h - Loading a program from a file ------------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_INPUT_PARSE_H
#define RADDLE_PIPELINE_INPUT_PARSE_H

#include "pipeline/Limits/OwnedModule.h"
#include "llvm/Support/SourceMgr.h"

namespace raddle {

/// The resources of bytecode stay in its buffer, and keep that alive.
using SharedSources = std::shared_ptr<llvm::SourceMgr>;

/// Parses and verifies the MLIR text or bytecode at `path`, which it adds to
/// `sources`. Returns null after emitting a diagnostic. Ops of unknown dialects
/// are let through, for the Input stage to report with everything else. Needs
/// kStackBytes of stack.
OwnedModule parseProgram(llvm::StringRef path, const SharedSources &sources,
                         mlir::MLIRContext &context);

/// The same for a program in memory, which ends in a null byte.
OwnedModule parseProgram(std::unique_ptr<llvm::MemoryBuffer> buffer,
                         const SharedSources &sources,
                         mlir::MLIRContext &context);

} // namespace raddle

#endif // RADDLE_PIPELINE_INPUT_PARSE_H
