//===- Intervals.h - Interval arithmetic that the host does -----*- C++ -*-===//
//
// The ends are values of the host, so that `min(n, dim)` is bounded by `dim`
// and not by the range of its type.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_MAP_INTERVALS_H
#define RADDLE_PIPELINE_MAP_INTERVALS_H

#include "pipeline/Analysis/IndexBuilder.h"

namespace raddle {

/// Two indices between which a value lies. An end that is not known is null.
struct Interval {
  mlir::Value least, most;
};

/// Builds an interval that holds both.
Interval buildHull(IndexBuilder &builder, Interval lhs, Interval rhs);

/// Builds the interval of an induction variable from those of its bounds.
Interval buildInductionRange(IndexBuilder &builder, Interval lower,
                             Interval upper);

/// Builds the interval of the result of `op` from those of its operands. It
/// knows sums, differences, products, and signed minima and maxima, and takes
/// none of them to wrap around.
Interval buildInterval(IndexBuilder &builder, mlir::Operation *op, Interval lhs,
                       Interval rhs);

} // namespace raddle

#endif // RADDLE_PIPELINE_MAP_INTERVALS_H
