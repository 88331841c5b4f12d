//===- Seat.h - One thread's part in a reduction ----------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_SCHEDULE_REDUCTION_SEAT_H
#define RADDLE_PIPELINE_SCHEDULE_REDUCTION_SEAT_H

#include "pipeline/Schedule/Emit/Steps.h"
#include "pipeline/Schedule/Reduction/Phase.h"
#include "pipeline/Schedule/Reduction/RowLayout.h"

namespace raddle {

class Seat {
public:
  using Values = FlowBuilder::Values;

  /// Runs `body` in every thread that `layout` gives to the rows of `space`.
  static void forEach(Team &team, llvm::StringRef name, const RowSpace &space,
                      const RowLayout &layout,
                      llvm::function_ref<void(Seat &)> body);

  /// Threads `state` through the seat's points, some at a time and in order.
  using Visitor =
      llvm::function_ref<Values(llvm::ArrayRef<Point>, mlir::ValueRange)>;
  Values sweep(mlir::ValueRange state, Visitor visit);

  /// Gives every thread of a row in this block, or this cluster, what all of
  /// them have together.
  Values mergeThreads(const Phase &phase, Values state);

  /// Runs `body` in one thread of each row in this block.
  void inFirstMember(llvm::function_ref<void()> body);

  /// Returns the first point of each of the seat's rows.
  llvm::SmallVector<Point, 0> getStarts() const { return getPoints(0, 1); }
  /// Returns the points of a vector, which are numbered along the row.
  llvm::SmallVector<Point, 0> getVector(const LinearForm &number) const;

  /// Stores the seat's elements of outputs that have one for each row.
  void storeRows(llvm::ArrayRef<int64_t> outputs);

  const RowLayout &layout;
  /// The thread's first row, and its place in the tile.
  LinearForm row, slot;
  /// Its place among the threads of its row in this block, and the block's
  /// among those of the row.
  LinearForm member, split;
  /// Null if the row is known to exist.
  mlir::Value hasRow;

private:
  Seat(Team &team, const RowSpace &space, const RowLayout &layout);

  llvm::SmallVector<Point, 0> getPoints(const LinearForm &first,
                                        int64_t count) const;
  void divideRow();
  Values stream(mlir::ValueRange state, Visitor visit);
  void tellCluster(mlir::ValueRange state, mlir::ValueRange shared,
                   const LinearForm &address);
  Values mergeLanes(const Phase &phase, Values state, int64_t lanes,
                    int64_t stride);

  Team &team;
  const RowSpace &space;
  ElementEmitter &emitter;
  IndexAlgebra &index;
  FlowBuilder flow;
  /// A row is `head` single elements, then `vectors`, then `tail` single ones.
  /// The vectors start at `start`, which is `head` unless there are none.
  LinearForm head, start, vectors, tail;
  Steps steps;
  bool hasMetCluster = false;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_REDUCTION_SEAT_H
