//===- Passes.td - The passes of Input ---------------------*- tablegen -*-===//

#ifndef RADDLE_PIPELINE_INPUT_PASSES_TD
#define RADDLE_PIPELINE_INPUT_PASSES_TD

include "mlir/Pass/PassBase.td"

#endif // RADDLE_PIPELINE_INPUT_PASSES_TD
