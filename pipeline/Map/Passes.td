//===- Passes.td - The passes of Map -----------------------*- tablegen -*-===//

#ifndef RADDLE_PIPELINE_MAP_PASSES_TD
#define RADDLE_PIPELINE_MAP_PASSES_TD

include "mlir/Pass/PassBase.td"

#endif // RADDLE_PIPELINE_MAP_PASSES_TD
