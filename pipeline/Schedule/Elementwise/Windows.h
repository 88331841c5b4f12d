//===- Windows.h - The schedule of sliding windows --------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_SCHEDULE_ELEMENTWISE_WINDOWS_H
#define RADDLE_PIPELINE_SCHEDULE_ELEMENTWISE_WINDOWS_H

#include "pipeline/Schedule/Emit/ElementEmitter.h"
#include "pipeline/Schedule/Emit/Team.h"

namespace raddle {

/// For a fusion on the host whose one reduction is `op`, and which stores only
/// what follows from its results. Emits nothing, and fails, unless `op` reduces
/// small windows that slide over an input.
mlir::LogicalResult scheduleWindows(ElementEmitter &emitter, Team &team,
                                    mlir::linalg::GenericOp op);

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_ELEMENTWISE_WINDOWS_H
