//===- Passes.h - From branches to structured control flow ------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_STRUCTURIZE_PASSES_H
#define RADDLE_PIPELINE_STRUCTURIZE_PASSES_H

#include "mlir/Pass/Pass.h"

namespace raddle {

#define GEN_PASS_DECL
#include "pipeline/Structurize/Passes.h.inc"

} // namespace raddle

#endif // RADDLE_PIPELINE_STRUCTURIZE_PASSES_H
