//===- RowLayout.h - How threads share a reduction's rows -------*- C++ -*-===//
//
// A reduction is taken as `rows` independent rows of `length` elements. A tile
// is the rows that one block has. For 512 rows of 768 adjacent f32:
//
//   alongRow, width 4, rowThreads 32, threads 128, steps 6
//
// so a tile is 4 rows, a warp has one of them, and lane l reads the vectors l,
// l + 32, ... of it. If it is the rows that are adjacent in memory, as in a sum
// of columns, a thread has `width` of them and adjacent threads have the next.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_REDUCTION_ROWLAYOUT_H
#define RADDLE_PIPELINE_SCHEDULE_REDUCTION_ROWLAYOUT_H

#include "pipeline/Schedule/Reduction/RowProblem.h"

namespace raddle {

struct RowLayout {
  /// Whether vectors and adjacent threads lie along a row, or across rows.
  bool alongRow = false;
  int64_t width = 1;
  /// Whether a row's vectors start where its address allows, with single
  /// elements before and after them.
  bool peels = false;
  /// Whether a thread has to meet its elements in order, as in a search.
  bool keepsOrder = true;
  /// The threads that share each row: a divisor of `threads`.
  int64_t rowThreads = 1;
  int64_t threads = 1;
  /// If not zero, a thread has at most this many vectors, in straight code, and
  /// they stay in registers between sweeps. Else it loops, `unroll` at a time.
  int64_t steps = 0, unroll = 1;
  /// The blocks that share each row. If more than one, each leaves a partial
  /// result in memory, unless they are a cluster and tell one another.
  LinearForm splits = 1;
  bool isCluster = false;

  int64_t getRowsPerThread() const { return alongRow ? 1 : width; }
  int64_t getSlots() const { return threads / rowThreads; }
};

/// Returns how many elements of a row a thread should have.
int64_t getShare(const RowProblem &problem);

/// Returns the layouts that are worth measuring, the likely best first.
llvm::SmallVector<RowLayout, 0> getRowLayouts(const RowProblem &problem,
                                              const Team &team,
                                              ElementEmitter &emitter);

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_REDUCTION_ROWLAYOUT_H
