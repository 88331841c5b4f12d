//===- Loops.h - What the passes on loops share -----------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_STRUCTURIZE_LOOPS_H
#define RADDLE_PIPELINE_STRUCTURIZE_LOOPS_H

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "llvm/ADT/SetVector.h"

namespace raddle {

/// Returns true if `op` has no region and no effect, and gives only scalars.
bool isScalarOp(mlir::Operation *op);

/// Returns true if `op` holds a memref.store.
bool writesBuffer(mlir::Operation *op);

/// Returns an earlier tensor that `tensor` is an update of, and so has its
/// shape; as early a one as is found in a few steps.
mlir::Value skipUpdates(mlir::Value tensor);

/// Returns true if `value` is now defined outside `loop`. Moves out the ops
/// that compute it, if they give the same on every trip and cannot fail.
bool hoist(mlir::Value value, mlir::Operation *loop);

/// Returns the number of trips of `loop`, whose counter is an index.
mlir::Value createTripCount(mlir::OpBuilder &builder, mlir::scf::ForOp loop);

/// An axis on which an iteration keeps to `width` adjacent indices.
struct Pin {
  unsigned axis;
  int64_t width;
  /// An access that starts at the first of them.
  mlir::Operation *lowest;
};

/// All that a nest does with one tensor that it carries, or with one buffer.
struct Variable {
  llvm::SetVector<mlir::Value> versions;
  /// The reads and writes of elements and slices.
  llvm::SmallVector<mlir::Operation *> accesses;
  llvm::SmallVector<mlir::tensor::DimOp> measures;
  llvm::SmallVector<Pin> pinned;
  /// True if the pinned indices are in bounds whenever the program is right.
  bool isInBounds = false;
  unsigned rank = 0;

  /// Returns where `access` starts on `axis`, which must be an operand.
  mlir::OpOperand &getIndex(mlir::Operation *access, unsigned axis) const;
};

/// Follows a carried tensor through `loop`. Fails if it meets anything but
/// accesses, or another tensor.
mlir::FailureOr<Variable> followTensor(mlir::scf::ForOp loop,
                                       unsigned position);

/// Loops of which each only hands its carried values to the next, and whose
/// bounds are all known before the first.
using LoopNest = llvm::ArrayRef<mlir::scf::ForOp>;

/// Returns the number of iterations of `nest`, if its bounds are constants.
std::optional<uint64_t> countIterations(LoopNest nest);

/// Returns true if the iterations of `nest` keep to their own elements of the
/// tensor that it carries at `position`, and read them only before writing.
bool readsOnlyOldElements(LoopNest nest, unsigned position);

/// Returns true if the iterations of `nest` keep to their own part of the
/// tensor that it carries at `position`.
bool keepsToWindows(LoopNest nest, unsigned position);

/// Makes `nest`, which steps by one and only accumulates into the scalar at
/// `position`, fill a tensor with the terms instead, and reduces that after it.
void deferAccumulation(LoopNest nest, unsigned position);

/// Returns true if `nest` only accumulates into the scalar at `position`.
bool onlyAccumulates(LoopNest nest, unsigned position);

/// Replaces `nest` by an scf.forall if each iteration computes its own slices
/// or terms, and that is likely to be faster.
mlir::LogicalResult convertSlicesToForall(LoopNest nest);

/// Replaces `nest` by an scf.forall if no iteration touches an element that
/// another writes.
mlir::LogicalResult convertToForall(LoopNest nest);

/// Replaces `nest` by a linalg reduction if it only accumulates scalars.
mlir::LogicalResult convertToReduction(LoopNest nest);

/// Replaces `nest` by an scf.forall of atomic updates if it only accumulates
/// integers into elements.
mlir::LogicalResult convertToAtomics(LoopNest nest);

/// Returns an empty forall with the bounds of `nest`.
mlir::scf::ForallOp createForall(mlir::OpBuilder &builder, LoopNest nest,
                                 mlir::ValueRange outputs);

/// Moves all that `nest` computes to before `position`, and makes it count by
/// `counters` and start from `carried`. Returns what an iteration yields.
llvm::SmallVector<mlir::Value> moveBodies(LoopNest nest,
                                          mlir::Operation *position,
                                          mlir::ValueRange counters,
                                          mlir::ValueRange carried);

} // namespace raddle

#endif // RADDLE_PIPELINE_STRUCTURIZE_LOOPS_H
