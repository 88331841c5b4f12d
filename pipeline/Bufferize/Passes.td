//===- Passes.td - The passes of Bufferize -----------------*- tablegen -*-===//

#ifndef RADDLE_PIPELINE_BUFFERIZE_PASSES_TD
#define RADDLE_PIPELINE_BUFFERIZE_PASSES_TD

include "mlir/Pass/PassBase.td"

#endif // RADDLE_PIPELINE_BUFFERIZE_PASSES_TD
