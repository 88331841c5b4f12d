//===- Passes.h - From the input language to one function -------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_INPUT_PASSES_H
#define RADDLE_PIPELINE_INPUT_PASSES_H

#include "mlir/Pass/Pass.h"

namespace raddle {

#define GEN_PASS_DECL
#include "pipeline/Input/Passes.h.inc"

} // namespace raddle

#endif // RADDLE_PIPELINE_INPUT_PASSES_H
