//===- Pipeline.h - The stages, in order ------------------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_PIPELINE_H
#define RADDLE_PIPELINE_PIPELINE_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Pass/PassManager.h"
#include "pipeline/Options.h"

namespace raddle {

enum class Stage {
  Input,
  Structurize,
  Check,
  Fuse,
  Bufferize,
  Schedule,
  Map,
  Target
};

/// Adds every dialect and interface model that some stage reads or writes.
void registerDialects(mlir::DialectRegistry &registry);

/// Registers every pass, and every stage as a pipeline.
void registerPasses();

/// Appends the passes of one stage to `pm`, which runs on a module.
void addStage(mlir::OpPassManager &pm, Stage stage,
              const CompileOptions &options);

/// Runs the stages up to and including `last`. Errors go to the context's
/// diagnostic handlers.
mlir::LogicalResult runStages(mlir::ModuleOp module, Stage last,
                              const CompileOptions &options);

} // namespace raddle

#endif // RADDLE_PIPELINE_PIPELINE_H
