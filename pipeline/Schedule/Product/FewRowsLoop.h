//===- FewRowsLoop.h - The main loop of a few-row product -------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_SCHEDULE_PRODUCT_FEWROWSLOOP_H
#define RADDLE_PIPELINE_SCHEDULE_PRODUCT_FEWROWSLOOP_H

#include "pipeline/Schedule/Product/FewRowsPlan.h"

namespace raddle {

/// Which part of the product a block has.
struct FewRowsTile {
  LinearForm batch, firstColumn, split;
};

/// Emits what one thread multiplies. Each warp leaves its sums in `shared`,
/// after the rows of the warps before it; the barrier is the caller's.
FewRowsTile emitFewRowsLoop(const FewRowsPlan &plan, const LinearForm &block,
                            const LinearForm &thread, mlir::Value shared);

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_PRODUCT_FEWROWSLOOP_H
