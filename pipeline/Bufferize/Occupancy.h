//===- Occupancy.h - Which tensors are in which buffers ---------*- C++ -*-===//
//
// Keeps the place of each tensor that has one so far, and answers the question
// that all decisions come down to: would a write to this view, at this moment,
// change an element that some later use reads?
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_BUFFERIZE_OCCUPANCY_H
#define RADDLE_PIPELINE_BUFFERIZE_OCCUPANCY_H

#include "pipeline/Bufferize/Timeline.h"
#include "pipeline/Bufferize/Views.h"

namespace raddle::bufferize {

/// A later read that a write endangers.
struct Conflict {
  /// Null if there were too many uses to look at.
  mlir::OpOperand *use = nullptr;
  /// The loop in another trip of which the read happens, if any.
  mlir::Operation *loop = nullptr;
};
using Conflicts = llvm::SmallVector<Conflict>;

class Occupancy {
public:
  Occupancy(const Timeline &timeline, Views &views)
      : timeline(timeline), views(views) {}

  /// Promises that no question will be about a moment before `op`.
  void advanceTo(mlir::Operation *op) { now = op; }
  void enterBlock() { dormant.emplace_back(); }
  void leaveBlock();

  /// Returns null if `tensor` has no place yet.
  View *getPlace(mlir::Value tensor) const { return places.lookup(tensor); }
  void settle(mlir::Value tensor, View *view);

  /// The elements of an undefined tensor are not worth keeping.
  void setUndefined(mlir::Value tensor) { undefined.insert(tensor); }
  bool isUndefined(mlir::Value tensor) const {
    return undefined.contains(tensor);
  }

  /// Notes that each iteration of `forall` has `view` to itself.
  void grant(mlir::Operation *forall, View *view) {
    granted[forall].push_back(view);
  }
  /// Returns true if `op` may write `view`, as long as no read is endangered.
  bool isWritable(View *view, mlir::Operation *op);

  /// Returns the reads that writing `written` at `moment` would endanger.
  Conflicts findConflicts(llvm::ArrayRef<View *> written, Moment moment);
  /// Returns true if `view` can be written at `moment`.
  bool isFree(View *view, Moment moment);
  /// Returns true if `view` is a whole buffer that can change hands at
  /// `moment`.
  bool canHandOver(View *view, Moment moment);

private:
  bool reads(mlir::OpOperand &use, View *place, View *written,
             mlir::Operation *loop, int &budget);
  void dropDeadTenants(Buffer &buffer);

  const Timeline &timeline;
  Views &views;
  mlir::Operation *now = nullptr;
  llvm::DenseMap<mlir::Value, View *> places;
  llvm::DenseSet<mlir::Value> undefined;
  /// For each open block, the tenants that only another side of a branch needs.
  llvm::SmallVector<llvm::SmallVector<std::pair<Buffer *, mlir::Value>, 0>>
      dormant;
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<View *>> granted;
};

} // namespace raddle::bufferize

#endif // RADDLE_PIPELINE_BUFFERIZE_OCCUPANCY_H
