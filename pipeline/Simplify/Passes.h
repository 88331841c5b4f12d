//===- Passes.h - Clean-ups that several stages share -----------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_SIMPLIFY_PASSES_H
#define RADDLE_PIPELINE_SIMPLIFY_PASSES_H

#include "mlir/Pass/Pass.h"

namespace raddle {

#define GEN_PASS_DECL
#include "pipeline/Simplify/Passes.h.inc"

/// Runs `raddle-simplify` on the regions of `op`, which is isolated from above.
void simplify(mlir::Operation *op);

} // namespace raddle

#endif // RADDLE_PIPELINE_SIMPLIFY_PASSES_H
