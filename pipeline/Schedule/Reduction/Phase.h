//===- Phase.h - The reductions that share a sweep --------------*- C++ -*-===//
//
// A reduction that needs the result of another belongs to a later phase. Only
// softmax's sum need not wait for its maximum: in the online form of Milakov
// and Gimelshein, it is taken relative to the greatest element so far, and is
// scaled down whenever that rises.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_REDUCTION_PHASE_H
#define RADDLE_PIPELINE_SCHEDULE_REDUCTION_PHASE_H

#include "pipeline/Analysis/Combiner.h"
#include "pipeline/Schedule/Emit/ElementEmitter.h"
#include "pipeline/Schedule/Emit/FlowBuilder.h"

namespace raddle {

/// Evaluates what the payload of `op` reads at all of `points`, so that it is
/// loaded as vectors although the payload takes one point after the other.
void prefetch(ElementEmitter &emitter, mlir::linalg::GenericOp op,
              llvm::ArrayRef<Point> points);

/// A state is a flat list: for each of a thread's rows, each of the results.
class Phase {
public:
  using Values = FlowBuilder::Values;

  explicit Phase(ElementEmitter &emitter) : emitter(&emitter) {}

  void add(mlir::linalg::GenericOp op);
  /// Takes in `next` if that is the sum of powers for a maximum here.
  mlir::LogicalResult absorbOnline(const Phase &next);

  llvm::ArrayRef<mlir::linalg::GenericOp> getOps() const { return ops; }
  llvm::ArrayRef<mlir::Value> getResults() const { return results; }
  /// Returns true if threads can each take a part of a row.
  bool mayShare() const { return combiners.size() == ops.size(); }

  Values getIdentities(int64_t rows) const;
  /// `starts` has a point of each row.
  Values getInitialValues(llvm::ArrayRef<Point> starts) const;

  /// Folds in `points`, in order: for each position, one of each row.
  Values accumulate(llvm::ArrayRef<Point> points, mlir::ValueRange state) const;
  /// Merges the states of two parts of the rows.
  Values merge(mlir::ValueRange lhs, mlir::ValueRange rhs) const;
  /// Returns the results, given the `total` of whole rows of `length`.
  Values finish(mlir::ValueRange initial, mlir::ValueRange total,
                const LinearForm &length) const;

  /// Lets the emitter evaluate the results as `state` has them.
  void provide(mlir::ValueRange state) const;
  /// Returns one result of each row.
  Lanes select(mlir::ValueRange state, size_t result) const;

private:
  Values combine(mlir::ValueRange lhs, mlir::ValueRange rhs,
                 bool lhsIsInitial) const;
  mlir::Value getReference(mlir::Value peak) const;
  mlir::Value rescale(mlir::ValueRange row, mlir::Value reference) const;

  ElementEmitter *emitter;
  llvm::SmallVector<mlir::linalg::GenericOp> ops;
  llvm::SmallVector<Combiner, 1> combiners;
  llvm::SmallVector<mlir::Value> results;
  /// In the online form: which result is the maximum. The sum is the last.
  std::optional<size_t> peak;
  mlir::arith::FastMathFlags powerFlags = {};
};

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_REDUCTION_PHASE_H
