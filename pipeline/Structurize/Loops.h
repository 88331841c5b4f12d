//===- Loops.h - What the passes on loops share -----------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_STRUCTURIZE_LOOPS_H
#define RADDLE_PIPELINE_STRUCTURIZE_LOOPS_H

#include "mlir/Dialect/SCF/IR/SCF.h"

namespace raddle {

/// Returns true if `op` has no region and no effect, and gives only scalars.
bool isScalarOp(mlir::Operation *op);

/// Returns an earlier tensor that `tensor` is an update of, and so has its
/// shape; as early a one as is found in a few steps.
mlir::Value skipUpdates(mlir::Value tensor);

/// Returns true if `value` is now defined outside `loop`. Moves out the ops
/// that compute it, if they give the same on every trip and cannot fail.
bool hoist(mlir::Value value, mlir::Operation *loop);

/// Returns the number of trips of `loop`, whose counter is an index.
mlir::Value createTripCount(mlir::OpBuilder &builder, mlir::scf::ForOp loop);

/// Loops of which each only hands its carried values to the next, and whose
/// bounds are all known before the first.
using LoopNest = llvm::ArrayRef<mlir::scf::ForOp>;

/// Replaces `nest` by an scf.forall if no iteration touches an element that
/// another writes.
mlir::LogicalResult convertToForall(LoopNest nest);

/// Replaces `nest` by a linalg reduction if it only accumulates scalars.
mlir::LogicalResult convertToReduction(LoopNest nest);

/// Moves all that `nest` computes to before `position`, and makes it count by
/// `counters` and start from `carried`. Returns what an iteration yields.
llvm::SmallVector<mlir::Value> moveBodies(LoopNest nest,
                                          mlir::Operation *position,
                                          mlir::ValueRange counters,
                                          mlir::ValueRange carried);

} // namespace raddle

#endif // RADDLE_PIPELINE_STRUCTURIZE_LOOPS_H
