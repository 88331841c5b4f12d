//===- AttentionSteps.h - What scalar steps compute -------------*- C++ -*-===//
//
// A step is an op of a payload, named by the operand that takes the result of
// the step before. Attention.h says what x, a weighting and its slope are.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_ANALYSIS_ATTENTIONSTEPS_H
#define RADDLE_PIPELINE_ANALYSIS_ATTENTIONSTEPS_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace raddle {

/// Returns c if `step` multiplies by a constant c > 0.
std::optional<double> getStepScale(mlir::OpOperand &step);

/// Returns true if two steps compute the same from the same.
bool areEqualSteps(mlir::OpOperand *lhs, mlir::OpOperand *rhs);

/// Returns the slope of `steps` if they have the form of a weighting, whatever
/// their other operands are.
std::optional<double>
getWeightingSlope(llvm::ArrayRef<mlir::OpOperand *> steps);

/// Returns what `steps` give for x = -inf, if they give the opposite for every
/// other x.
std::optional<bool> testsForMasked(llvm::ArrayRef<mlir::OpOperand *> steps);

/// Returns true if `scalar`, in the payload of `op`, may vary with `loop`. Each
/// value that it looks at takes one from `budget`, and with none left it may.
bool mayVaryWith(mlir::linalg::GenericOp op, mlir::Value scalar, unsigned loop,
                 int &budget);

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_ATTENTIONSTEPS_H
