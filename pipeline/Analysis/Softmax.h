//===- Softmax.h - Finds the parts of a softmax -----------------*- C++ -*-===//
//
// Softmax and its logarithm are found by their dataflow, however it is divided
// among generics. Both hold a sum of powers:
//
//   peak = max-reduction(x)      sum = sum-reduction(exp(x - peak))
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_ANALYSIS_SOFTMAX_H
#define RADDLE_PIPELINE_ANALYSIS_SOFTMAX_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace raddle {

/// Returns the op that computes a payload's scalar, be it in another generic.
mlir::Operation *findDefinition(mlir::Value scalar);

struct SumOfPowers {
  /// `step` is the op that adds to a reduction's accumulator, or null.
  static std::optional<SumOfPowers> match(mlir::Operation *step);

  mlir::math::ExpOp power;
  /// The result of the reduction that finds the maximum.
  mlir::OpResult peak;
  /// Whether that is known to be the maximum of the very `x` that it is taken
  /// from, so that no exponent is positive.
  bool isOwnPeak;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_SOFTMAX_H
