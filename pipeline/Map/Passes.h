//===- Passes.h - From foralls to kernels and launches ----------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_MAP_PASSES_H
#define RADDLE_PIPELINE_MAP_PASSES_H

#include "mlir/Pass/Pass.h"

namespace raddle {

#define GEN_PASS_DECL
#include "pipeline/Map/Passes.h.inc"

} // namespace raddle

#endif // RADDLE_PIPELINE_MAP_PASSES_H
