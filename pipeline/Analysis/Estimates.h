//===- Estimates.h - Sizes for cost models ----------------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_ANALYSIS_ESTIMATES_H
#define RADDLE_PIPELINE_ANALYSIS_ESTIMATES_H

#include "pipeline/Analysis/LinearForm.h"

namespace raddle {

/// What Fuse and Schedule take an extent to be that only a call knows.
inline constexpr int64_t kDynamicExtent = 2048;

/// Guesses how many elements a shape has.
inline double estimateCount(llvm::ArrayRef<LinearForm> extents) {
  double count = 1;
  for (const LinearForm &extent : extents)
    count *= extent.asConstant().value_or(kDynamicExtent);
  return count;
}

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_ESTIMATES_H
