//===- FewRowsLayout.h - How threads share a few-row product ----*- C++ -*-===//
//
// A block has some columns of the weights, and its warps take turns along k. In
// one step, each lane loads a rectangle of `laneColumns` by `laneDepth`, which
// is eight vectors if there are registers for them. For 4096 x 4096 f16 weights
// that are adjacent along k, on tensor cores:
//
//   columnLanes 8, laneColumns 4, laneDepth 16, warps 16, splits 1
//
// so 128 blocks have 32 columns each, a warp's step is 128 bytes of every one,
// and a block has 64 KiB on their way.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_PRODUCT_FEWROWSLAYOUT_H
#define RADDLE_PIPELINE_SCHEDULE_PRODUCT_FEWROWSLAYOUT_H

#include "dialects/GpuTarget.h"
#include "llvm/ADT/SmallVector.h"

namespace raddle {

struct FewRowsLayout {
  /// The lanes that have different columns. The rest have different k.
  int64_t columnLanes;
  int64_t laneColumns, laneDepth;
  int64_t warps = 1;
  /// The blocks that share each column. If more than one, each leaves partial
  /// sums in memory.
  int64_t splits = 1;

  int64_t getDepthLanes() const { return GpuTarget::kWarpSize / columnLanes; }
  int64_t getColumns() const { return columnLanes * laneColumns; }
  /// How far along k a warp gets in a step.
  int64_t getSpan() const { return getDepthLanes() * laneDepth; }
};

/// What the choice of a layout depends on.
struct FewRowsProblem {
  /// Whether the weights are adjacent along k, or else along the columns.
  bool alongK;
  /// The factors in a register of the tensor cores, or 0 if those are not used.
  int64_t packing;
  /// Of one element: the weights and activations as they are stored, and a sum.
  int64_t weightBytes, activationBytes, sumBytes;
  /// The most rows that there may be, and estimates of the other extents.
  int64_t rows;
  double batches, columns, depth;
  bool hasWideIndices;

  /// The rows that a warp computes: tensor cores take eight at a time.
  int64_t getTileRows() const {
    return packing ? llvm::alignTo(rows, 8) : rows;
  }
};

/// Returns the warps that a multiprocessor has registers for.
int64_t getResidentWarps(const FewRowsProblem &problem,
                         const FewRowsLayout &layout);

/// Returns the most promising layouts, the one with the least modelled time
/// first.
llvm::SmallVector<FewRowsLayout> getLayouts(const FewRowsProblem &problem,
                                            const GpuTarget &target);

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_PRODUCT_FEWROWSLAYOUT_H
