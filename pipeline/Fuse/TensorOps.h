//===- TensorOps.h - What one op reads and costs in a fusion ----*- C++ -*-===//

#ifndef RADDLE_PIPELINE_FUSE_TENSOROPS_H
#define RADDLE_PIPELINE_FUSE_TENSOROPS_H

#include "mlir/IR/Operation.h"

namespace raddle {

/// Returns true if `op` computes a tensor, and so belongs in a fusion.
bool isFusible(mlir::Operation *op);

/// Returns true if `op` costs so little that each kernel that reads its result
/// has it for itself: a reshape, or a tensor made from no other.
bool isRematerialized(mlir::Operation *op);

/// Returns true if `op` is a slice or a cast, which is free outside a fusion.
bool isView(mlir::Operation *op);

bool isReshape(mlir::Operation *op);

/// Returns the tensor that `tensor` is a view of, or itself.
mlir::Value stripViews(mlir::Value tensor);

bool isReduction(mlir::Operation *op);

/// Returns true if `operand` is what a reduction starts from.
bool isAccumulator(mlir::OpOperand &operand);

/// Returns true if `op` has `operand` only for its shape.
bool isUnread(mlir::OpOperand &operand);

/// Returns the uses by which `op`, or its payload, reads tensors.
llvm::SmallVector<mlir::OpOperand *> getReads(mlir::Operation *op);

/// The trips that the cost model expects of a loop in a payload.
inline constexpr double kLoopTrips = 64;

/// Guesses the instructions that one run of a payload takes.
double countInstructions(mlir::Region &region);

} // namespace raddle

#endif // RADDLE_PIPELINE_FUSE_TENSOROPS_H
