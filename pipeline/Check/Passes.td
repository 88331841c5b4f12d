//===- Passes.td - The passes of Check ---------------------*- tablegen -*-===//

#ifndef RADDLE_PIPELINE_CHECK_PASSES_TD
#define RADDLE_PIPELINE_CHECK_PASSES_TD

include "mlir/Pass/PassBase.td"

#endif // RADDLE_PIPELINE_CHECK_PASSES_TD
