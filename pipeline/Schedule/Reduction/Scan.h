//===- Scan.h - The schedule of fusions with a scan -------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_SCHEDULE_REDUCTION_SCAN_H
#define RADDLE_PIPELINE_SCHEDULE_REDUCTION_SCAN_H

#include "pipeline/Schedule/Emit/ElementEmitter.h"
#include "pipeline/Schedule/Emit/Team.h"

namespace raddle {

/// For a fusion whose one reduction is `scan`.
void scheduleScan(ElementEmitter &emitter, Team &team,
                  mlir::linalg::GenericOp scan);

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_REDUCTION_SCAN_H
