//===- Passes.h - From fusions to nests of foralls --------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_SCHEDULE_PASSES_H
#define RADDLE_PIPELINE_SCHEDULE_PASSES_H

#include "mlir/Pass/Pass.h"
#include "pipeline/Schedule/TuningRecord.h"

namespace raddle {

#define GEN_PASS_DECL
#include "pipeline/Schedule/Passes.h.inc"

std::unique_ptr<mlir::Pass> createScheduleFusionsPass(Tuning tuning);

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_PASSES_H
