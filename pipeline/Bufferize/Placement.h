//===- Placement.h - The steps of bufferization -----------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_BUFFERIZE_PLACEMENT_H
#define RADDLE_PIPELINE_BUFFERIZE_PLACEMENT_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"

namespace raddle::bufferize {

/// What becomes of the tensors that branches and loops yield. Those that are
/// not listed are whole buffers that change hands: no other name for the buffer
/// is used afterwards.
struct Placement {
  /// Leads from a tensor whose place is the same on all paths to another name
  /// for that place, or to null if the tensor is not used.
  llvm::DenseMap<mlir::Value, mlir::Value> fixed;
  /// The results of branches that are only read, and name one of several views
  /// of buffers from outside the branch. True if those are all whole.
  llvm::DenseMap<mlir::Value, bool> borrowed;
  /// The arguments of loops whose buffers change, but not their shapes.
  llvm::DenseSet<mlir::Value> steady;
  /// The program's own allocations that pass to the caller.
  llvm::DenseSet<mlir::Value> returnedMemRefs;
};

mlir::Value skipCasts(mlir::Value tensor);

/// Reports the ops on tensors that have no place outside a fusion.
mlir::LogicalResult checkTensorOps(mlir::func::FuncOp function);

/// Has an iteration that updates a whole shared tensor update only the window
/// that holds its writes.
void narrowSharedUpdates(mlir::func::FuncOp function);

/// Moves constant tensors to the top, leaves each undefined tensor one use,
/// right after it, and computes a tensor that is inserted no earlier than the
/// one that it goes into.
void prepareTensors(mlir::func::FuncOp function);

/// Chooses destinations and inserts copies, so that the function keeps its
/// meaning if all its ops run in place.
Placement placeTensors(mlir::func::FuncOp function);

/// Makes each tensor stand for a buffer: results that are computed in place are
/// replaced by their destinations, and joins whose place is fixed are dropped.
void forwardPlaces(mlir::func::FuncOp function, Placement &placement);

/// Gives a spare buffer to the loops that would allocate one in each trip, and
/// lets those that only read what they carry start from a read-only tensor.
void rotateLoopBuffers(mlir::func::FuncOp function, Placement &placement);

/// Frees each buffer of the host after its last use.
void freeBuffers(mlir::func::FuncOp function, const Placement &placement);

/// Turns the tensors into memrefs, with no further decision.
mlir::LogicalResult rewriteToBuffers(mlir::func::FuncOp function,
                                     const Placement &placement);

/// Attaches to `raddle.fusion` what rewriteToBuffers needs.
void registerFusionBufferization(mlir::DialectRegistry &registry);

} // namespace raddle::bufferize

#endif // RADDLE_PIPELINE_BUFFERIZE_PLACEMENT_H
