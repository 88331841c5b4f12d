//===- Passes.td - The passes of Simplify ------------------*- tablegen -*-===//

#ifndef RADDLE_PIPELINE_SIMPLIFY_PASSES_TD
#define RADDLE_PIPELINE_SIMPLIFY_PASSES_TD

include "mlir/Pass/PassBase.td"

#endif // RADDLE_PIPELINE_SIMPLIFY_PASSES_TD
