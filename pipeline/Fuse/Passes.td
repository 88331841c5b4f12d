//===- Passes.td - The passes of Fuse ----------------------*- tablegen -*-===//

#ifndef RADDLE_PIPELINE_FUSE_PASSES_TD
#define RADDLE_PIPELINE_FUSE_PASSES_TD

include "mlir/Pass/PassBase.td"

#endif // RADDLE_PIPELINE_FUSE_PASSES_TD
