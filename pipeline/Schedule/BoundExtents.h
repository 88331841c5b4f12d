//===- BoundExtents.h - How large an extent can be --------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_SCHEDULE_BOUNDEXTENTS_H
#define RADDLE_PIPELINE_SCHEDULE_BOUNDEXTENTS_H

#include "pipeline/Analysis/LinearForm.h"

namespace raddle {

/// Returns a number that `size` does not exceed, if it is made of constants and
/// of minimums with constants, such as `raddle-bound-extents` leaves.
std::optional<int64_t> getConstantBound(const LinearForm &size);

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_BOUNDEXTENTS_H
