//===- Transpose.h - Pointwise fusions that change the order ----*- C++ -*-===//

#ifndef RADDLE_PIPELINE_SCHEDULE_ELEMENTWISE_TRANSPOSE_H
#define RADDLE_PIPELINE_SCHEDULE_ELEMENTWISE_TRANSPOSE_H

#include "pipeline/Schedule/Emit/ElementEmitter.h"
#include "pipeline/Schedule/Emit/Team.h"

namespace raddle {

/// Returns how two neighbours along `axis` of the outputs read the inputs.
Traffic probeOutputs(ElementEmitter &emitter, size_t axis);

/// Schedules a fusion with no reduction, if its inputs are adjacent along
/// another axis than its outputs. `along` is the probe of their last axis, and
/// `width` the lanes of a vector there.
mlir::LogicalResult scheduleTranspose(ElementEmitter &emitter, Team &team,
                                      const Traffic &along, int64_t width);

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_ELEMENTWISE_TRANSPOSE_H
