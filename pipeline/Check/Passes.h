//===- Passes.h - Refusing what later stages cannot take --------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_CHECK_PASSES_H
#define RADDLE_PIPELINE_CHECK_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace raddle {

#define GEN_PASS_DECL
#include "pipeline/Check/Passes.h.inc"

/// Reports the calls that cannot be inlined, as raddle-check-language does.
mlir::LogicalResult checkInlinable(mlir::ModuleOp module);

/// Does what raddle-check-foralls does, for the foralls inside `root`.
mlir::LogicalResult checkForalls(mlir::Operation *root);

} // namespace raddle

#endif // RADDLE_PIPELINE_CHECK_PASSES_H
