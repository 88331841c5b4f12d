//===- Passes.td - The passes of Target --------------------*- tablegen -*-===//

#ifndef RADDLE_PIPELINE_TARGET_PASSES_TD
#define RADDLE_PIPELINE_TARGET_PASSES_TD

include "mlir/Pass/PassBase.td"

#endif // RADDLE_PIPELINE_TARGET_PASSES_TD
