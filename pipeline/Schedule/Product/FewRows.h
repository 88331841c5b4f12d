//===- FewRows.h - The schedule of products with few rows -------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_SCHEDULE_PRODUCT_FEWROWS_H
#define RADDLE_PIPELINE_SCHEDULE_PRODUCT_FEWROWS_H

#include "pipeline/Analysis/FewRowProduct.h"
#include "pipeline/Schedule/Emit/ElementEmitter.h"
#include "pipeline/Schedule/Emit/Team.h"

namespace raddle {

/// For a fusion on the host whose one reduction is `product`, and a call with 1
/// to 16 rows. Emits nothing, and fails, if another schedule is to be taken.
mlir::LogicalResult scheduleFewRows(ElementEmitter &emitter, Team &team,
                                    const FewRowProduct &product);

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_PRODUCT_FEWROWS_H
