//===- RowProblem.h - A fusion's reductions as rows -------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_SCHEDULE_REDUCTION_ROWPROBLEM_H
#define RADDLE_PIPELINE_SCHEDULE_REDUCTION_ROWPROBLEM_H

#include "pipeline/Schedule/Emit/ElementEmitter.h"
#include "pipeline/Schedule/Emit/Team.h"

namespace raddle {

/// The loops of a fusion's reductions, as rows and positions in a row.
struct RowSpace {
  RowSpace(ElementEmitter &emitter, mlir::linalg::GenericOp op);

  Point getPoint(const LinearForm &row, const LinearForm &position) const;
  /// Returns how many elements of `row` come before its first aligned vector.
  LinearForm getHead(const LinearForm &row, int64_t width) const;

  ElementEmitter &emitter;
  Indices loops, rowExtents, positionExtents;
  llvm::SmallVector<unsigned> rowLoops, positionLoops;
  LinearForm rows, length;
};

/// What the choice of a layout depends on.
struct RowProblem {
  LinearForm rows, length;
  /// Whether memory is adjacent along a row, and the lanes of a full vector.
  bool alongRow = false;
  int64_t fullWidth = 1;
  /// For a layout along rows: the vectors that alignment allows.
  int64_t width = 1;
  bool peels = false;
  /// Whether one of the reductions may be a search for the first of equals.
  bool keepsOrder = true;
  /// Whether several threads may share a row, and several blocks.
  bool mayShare = true, maySplit = false;
  /// The registers that an element takes between two sweeps; 0 with one sweep.
  int64_t heldWords = 0;
  /// Where the length is not a constant: what to tune for, and whether it is
  /// never more.
  int64_t likelyLength = 0;
  bool isBounded = false;
};

/// Rehearses `reductions` to learn how their rows lie in memory.
RowProblem describeRows(const RowSpace &space, const Team &team,
                        llvm::ArrayRef<mlir::linalg::GenericOp> reductions,
                        bool mayPeel);

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_REDUCTION_ROWPROBLEM_H
