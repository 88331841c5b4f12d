//===- Passes.td - The passes of Schedule ------------------*- tablegen -*-===//

#ifndef RADDLE_PIPELINE_SCHEDULE_PASSES_TD
#define RADDLE_PIPELINE_SCHEDULE_PASSES_TD

include "mlir/Pass/PassBase.td"

#endif // RADDLE_PIPELINE_SCHEDULE_PASSES_TD
