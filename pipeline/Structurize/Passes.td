//===- Passes.td - The passes of Structurize ---------------*- tablegen -*-===//

#ifndef RADDLE_PIPELINE_STRUCTURIZE_PASSES_TD
#define RADDLE_PIPELINE_STRUCTURIZE_PASSES_TD

include "mlir/Pass/PassBase.td"

#endif // RADDLE_PIPELINE_STRUCTURIZE_PASSES_TD
