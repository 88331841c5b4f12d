//===- Passes.h - From tensors to buffers -----------------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_BUFFERIZE_PASSES_H
#define RADDLE_PIPELINE_BUFFERIZE_PASSES_H

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace raddle {

#define GEN_PASS_DECL
#include "pipeline/Bufferize/Passes.h.inc"

} // namespace raddle

#endif // RADDLE_PIPELINE_BUFFERIZE_PASSES_H
