//===- FewRowsLayout.cpp - How threads share a few-row product ------------===//

#include "pipeline/Schedule/Product/FewRowsLayout.h"

#include <cmath>

using namespace llvm;
using namespace raddle;

static constexpr int64_t kWarp = GpuTarget::kWarpSize;
/// The vectors of weights that a lane loads before it uses any.
static constexpr int64_t kLoads = 8;
/// What a lane may keep in registers of its sums, and of its activations.
static constexpr int64_t kRegisterBytes = 256;
static constexpr int64_t kMaxSplits = 128, kMaxSharedBytes = 64 << 10;
static constexpr size_t kCandidates = 8;

// The cost model: round figures for a data-centre GPU, in microseconds.
static constexpr double kMemoryBytesPerTime = 3e6;
static constexpr double kMultiprocessorBytesPerTime = 6e4;
static constexpr double kLatency = 0.7, kLaunch = 2.5;

/// Returns the rectangles that a lane could have.
static SmallVector<FewRowsLayout> getShapes(const FewRowsProblem &problem) {
  int64_t vector = GpuTarget::kVectorBytes / problem.weightBytes;
  auto fits = [&](int64_t count) {
    return problem.packing ||
           problem.rows * count * std::max<int64_t>(problem.sumBytes, 4) <=
               kRegisterBytes;
  };
  SmallVector<FewRowsLayout> shapes;
  auto add = [&](int64_t columnLanes, int64_t laneColumns) {
    // One `mma.sync` takes two registers from each of four lanes along k.
    int64_t least = std::max<int64_t>(problem.packing * columnLanes / 4, 1);
    FewRowsLayout shape{columnLanes, laneColumns,
                        std::max(kLoads * vector / laneColumns, least)};
    if (problem.alongK)
      least =
          std::max(least, fits(vector) ? vector : std::min<int64_t>(vector, 4));
    while (shape.laneDepth > least &&
           (!fits(shape.laneDepth) || shape.getSpan() > problem.depth))
      shape.laneDepth /= 2;
    if (fits(laneColumns))
      shapes.push_back(shape);
  };

  if (problem.packing && problem.alongK) {
    for (int64_t laneColumns : {2, 4})
      add(8, laneColumns);
    // Small weights would otherwise be outnumbered by the activations.
    if (problem.weightBytes == 1)
      add(8, 8);
  } else if (problem.packing) {
    for (int64_t laneColumns = std::max<int64_t>(vector, 4); laneColumns <= 16;
         laneColumns *= 2)
      add(4, laneColumns);
  } else if (problem.alongK) {
    for (int64_t laneColumns : {1, 2, 4})
      add(4, laneColumns);
  } else {
    while (!fits(vector))
      vector /= 2;
    for (int64_t columnLanes : {4, 8, 16})
      add(columnLanes, vector);
  }
  return shapes;
}

int64_t raddle::getResidentWarps(const FewRowsProblem &problem,
                                 const FewRowsLayout &layout) {
  int64_t sums = problem.packing
                     ? problem.getTileRows() * layout.getColumns() / kWarp
                     : problem.rows * layout.laneColumns;
  bool isHeavy = sums * problem.sumBytes >= kRegisterBytes / 2;
  return isHeavy || problem.hasWideIndices ? 8 : 16;
}

/// Three things overlap, though not perfectly: the weights leave memory; the
/// busiest multiprocessor takes in its share, and the activations anew for each
/// block; and each of a warp's steps waits for its loads.
static double estimateTime(const FewRowsProblem &problem,
                           const FewRowsLayout &layout,
                           const GpuTarget &target) {
  double blocks = problem.batches * layout.splits *
                  std::ceil(problem.columns / layout.getColumns());
  double inTurn = std::ceil(blocks / target.multiprocessors);
  double depth = problem.depth / layout.splits;
  double bytes = problem.batches * problem.columns *
                 (problem.depth * problem.weightBytes +
                  2 * (layout.splits - 1) * problem.rows * problem.sumBytes);
  double blockBytes =
      depth * (layout.getColumns() * problem.weightBytes +
               problem.rows * problem.activationBytes) +
      layout.warps * layout.getColumns() * problem.rows * problem.sumBytes;
  double waits =
      std::ceil(inTurn * layout.warps / getResidentWarps(problem, layout)) *
      (std::ceil(depth / layout.getSpan() / layout.warps) + 1);
  return std::hypot(bytes / kMemoryBytesPerTime,
                    inTurn * blockBytes / kMultiprocessorBytesPerTime,
                    waits * kLatency) +
         (layout.splits > 1 ? kLaunch : 0);
}

SmallVector<FewRowsLayout> raddle::getLayouts(const FewRowsProblem &problem,
                                              const GpuTarget &target) {
  SmallVector<FewRowsLayout> layouts;
  for (FewRowsLayout layout : getShapes(problem)) {
    double steps = std::ceil(problem.depth / layout.getSpan());
    int64_t warps =
        std::min(getResidentWarps(problem, layout),
                 kMaxSharedBytes / (problem.getTileRows() *
                                    layout.getColumns() * problem.sumBytes));
    for (layout.warps = 1; layout.warps <= warps; layout.warps *= 2)
      for (layout.splits = 1;
           layout.splits <= kMaxSplits && layout.warps * layout.splits <= steps;
           layout.splits *= 2)
        layouts.push_back(layout);
  }
  auto rank = [&](const FewRowsLayout &layout) {
    return std::tuple(estimateTime(problem, layout, target), layout.splits,
                      layout.warps, layout.getColumns());
  };
  std::ranges::sort(layouts, {}, rank);
  layouts.truncate(std::min(layouts.size(), kCandidates));
  return layouts;
}
