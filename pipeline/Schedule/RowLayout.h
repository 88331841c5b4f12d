//===- RowLayout.h - How threads share a reduction's rows -------*- C++ -*-===//
//
// A reduction is taken as `rows` independent rows of `length` elements. A tile
// is the rows that one block has. For 512 rows of 768 adjacent f32:
//
//   alongRow, width 4, rowThreads 32, threads 128
//
// so a tile is 4 rows, a warp has one of them, and lane l reads the vectors l,
// l + 32, ... of it. If it is the rows that are adjacent in memory, as in a sum
// of columns, a thread has `width` of them and adjacent threads have the next.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_ROWLAYOUT_H
#define RADDLE_PIPELINE_SCHEDULE_ROWLAYOUT_H

#include "pipeline/Schedule/Team.h"

namespace raddle {

struct RowLayout {
  /// Whether vectors and adjacent threads lie along a row, or across rows.
  bool alongRow = false;
  int64_t width = 1;
  /// The threads that share each row: a divisor of `threads`.
  int64_t rowThreads = 1;
  int64_t threads = 1;
  /// The blocks that share each row. If more than one, each leaves a partial
  /// result in memory.
  LinearForm splits = 1;

  int64_t getRowsPerThread() const { return alongRow ? 1 : width; }
  int64_t getSlots() const { return threads / rowThreads; }
};

/// What the choice of a layout depends on.
struct RowProblem {
  LinearForm rows, length;
  /// Whether memory is adjacent along a row, and the lanes of a full vector.
  bool alongRow;
  int64_t width;
  /// Whether several threads may share a row, and several blocks.
  bool mayShare, maySplit;
  /// What to tune for where the length is not known.
  int64_t likelyLength;
};

RowLayout chooseRowLayout(const RowProblem &problem, const Team &team,
                          IndexAlgebra &index, int64_t multiprocessors);

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_ROWLAYOUT_H
