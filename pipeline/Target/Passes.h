//===- Passes.h - From kernels and launches to an artifact ------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_TARGET_PASSES_H
#define RADDLE_PIPELINE_TARGET_PASSES_H

#include "mlir/Pass/Pass.h"

namespace raddle {

#define GEN_PASS_DECL
#include "pipeline/Target/Passes.h.inc"

} // namespace raddle

#endif // RADDLE_PIPELINE_TARGET_PASSES_H
