//===- RowLayout.cpp - How threads share a reduction's rows ---------------===//

#include "pipeline/Schedule/Reduction/RowLayout.h"

#include "dialects/GpuTarget.h"
#include "pipeline/Analysis/Estimates.h"
#include "pipeline/Schedule/Tiles/Warpgroups.h"

using namespace mlir;
using namespace raddle;

static constexpr int64_t kWarp = GpuTarget::kWarpSize;
static constexpr int64_t kMaxRowThreads = 512;
/// The blocks of the largest cluster that every GPU with clusters has.
static constexpr int64_t kMaxCluster = 8;
/// The registers that a thread gives to its part of a row. Twice as many fit,
/// but leave room for few other threads.
static constexpr int64_t kRowRegisters = 32;
/// The vectors that a thread has in straight code, and in one trip of a loop.
static constexpr int64_t kMaxSteps = 8, kUnroll = 4;
/// The threads on each multiprocessor that keep enough loads in flight.
static constexpr int64_t kBusyThreads = 1024;

int64_t raddle::getShare(const RowProblem &problem) {
  uint64_t elements = kRowRegisters / std::max<int64_t>(problem.heldWords, 1);
  int64_t vectors = llvm::bit_floor(elements / problem.width);
  return std::clamp<int64_t>(vectors, 1, kMaxSteps) * problem.width;
}

static int64_t roundUpToPowerOfTwo(double value) {
  return llvm::PowerOf2Ceil(std::ceil(std::clamp(value, 1.0, 1e9)));
}

namespace {

class LayoutChooser {
public:
  LayoutChooser(const RowProblem &problem, const Team &team,
                ElementEmitter &emitter)
      : problem(problem), team(team), index(emitter.index),
        busyThreads(kBusyThreads *
                    GpuTarget::of(emitter.fusion).multiprocessors),
        length(problem.length.asConstant().value_or(problem.likelyLength)),
        isBounded(problem.isBounded || problem.length.asConstant()),
        hasClusters(team.isGrid() && Warpgroups::canRun(emitter.fusion)) {}

  SmallVector<RowLayout, 0> run();

private:
  int64_t getFewestRowThreads() const;
  int64_t chooseRowThreads() const;
  RowLayout layOutAlongRows(int64_t rowThreads) const;
  std::optional<RowLayout> layOutCluster() const;
  RowLayout layOutAcrossRows() const;
  RowLayout split(RowLayout layout) const;

  const RowProblem &problem;
  const Team &team;
  IndexAlgebra &index;
  int64_t busyThreads, length;
  bool isBounded, hasClusters;
};

} // namespace

/// Enough to cover two sectors, and to take one each of a row's odd ends.
int64_t LayoutChooser::getFewestRowThreads() const {
  if (problem.peels)
    return 2 * problem.width;
  return std::min({roundUpToPowerOfTwo(1.0 * length / problem.width),
                   4 * problem.fullWidth / problem.width, kWarp});
}

int64_t LayoutChooser::chooseRowThreads() const {
  if (!problem.mayShare)
    return 1;
  int64_t vectors = length / problem.width;
  int64_t threads = team.getThreads(kMaxRowThreads), limit = threads & -threads;
  int64_t shared =
      team.isGrid()
          ? std::max(roundUpToPowerOfTwo(1.0 * length / getShare(problem)),
                     getFewestRowThreads())
          : std::min(roundUpToPowerOfTwo(vectors), kWarp);
  // Few rows get more threads. On a grid, rows that are not counted are many.
  double rows = estimateCount(problem.rows);
  if (!team.isGrid() || problem.rows.asConstant())
    while (vectors >= 2 * shared &&
           rows * shared < team.getThreads(busyThreads / 8) && shared < limit)
      shared *= 2;
  return std::min(shared, limit);
}

RowLayout LayoutChooser::layOutAlongRows(int64_t rowThreads) const {
  RowLayout layout{.alongRow = true,
                   .width = problem.width,
                   .peels = problem.peels,
                   .keepsOrder = problem.keepsOrder,
                   .rowThreads = rowThreads};
  layout.threads = team.getThreads(rowThreads > kWarp ? rowThreads : 128);
  int64_t steps = llvm::divideCeil(length / layout.width, rowThreads);
  int64_t most = getShare(problem) / layout.width;
  if (isBounded && steps <= (problem.heldWords ? 2 * most : most))
    layout.steps = std::max<int64_t>(steps, 1);
  return layout;
}

/// A row that is too long for the registers of one block may fit a cluster's.
std::optional<RowLayout> LayoutChooser::layOutCluster() const {
  int64_t threads = roundUpToPowerOfTwo(1.0 * length / getShare(problem));
  if (!hasClusters || !problem.length.asConstant() || problem.heldWords == 0 ||
      threads <= kMaxRowThreads || threads > 2 * kMaxCluster * kMaxRowThreads)
    return std::nullopt;
  // With small blocks, one loads while another on its multiprocessor stores.
  int64_t blocks = std::min(threads / (kMaxRowThreads / 2), kMaxCluster);
  RowLayout layout =
      layOutAlongRows(std::min(threads / blocks, kMaxRowThreads));
  layout.steps =
      llvm::divideCeil(length / layout.width, blocks * layout.rowThreads);
  layout.splits = blocks;
  layout.isCluster = true;
  return layout;
}

RowLayout LayoutChooser::layOutAcrossRows() const {
  RowLayout layout;
  double rows = estimateCount(problem.rows);
  bool isShared = problem.mayShare && length > kWarp &&
                  rows / problem.fullWidth < team.getThreads(busyThreads / 2);
  layout.threads = team.getThreads(isShared ? 256 : 128);
  // Vectors must not leave threads idle that could have had a row.
  if (isShared || rows / problem.fullWidth >= team.getThreads(4096))
    layout.width = index.requireWidth(problem.rows, problem.fullWidth);
  if (isShared) {
    // Side by side, enough threads for a line of 128 bytes.
    int64_t slots =
        std::min(roundUpToPowerOfTwo(rows / layout.width),
                 std::max<int64_t>(8 * problem.fullWidth / layout.width, 8));
    layout.rowThreads =
        layout.threads / std::min({slots, kWarp, layout.threads});
  }
  // One more than a power of two, for a window of 3 x 3.
  int64_t steps = llvm::divideCeil(length, layout.rowThreads);
  int64_t held = problem.heldWords * layout.width * steps;
  if (isBounded && (steps <= kMaxSteps + 1 ||
                    (held != 0 && held <= kRowRegisters && team.isGrid())))
    layout.steps = std::max<int64_t>(steps, 1);
  return layout;
}

/// Splits rows if the tiles cannot fill the GPU, and only into parts that are
/// worth a block.
RowLayout LayoutChooser::split(RowLayout layout) const {
  if (!team.isGrid())
    return layout;
  layout.unroll = layout.width == problem.fullWidth ? kUnroll : 2 * kUnroll;
  if (!problem.maySplit || layout.rowThreads == 1 || layout.steps != 0)
    return layout;
  int64_t blocks = busyThreads / layout.threads;
  int64_t part = layout.rowThreads * kMaxSteps * problem.fullWidth /
                 (layout.alongRow ? 2 : problem.fullWidth);
  LinearForm tiles = index.ceilDivide(
      problem.rows, layout.getSlots() * layout.getRowsPerThread());
  if (tiles.asConstant().value_or(0) > blocks / 2 ||
      (isBounded && length <= 4 * part))
    return layout;
  LinearForm wanted = index.divide(blocks, index.max(tiles, 1));
  layout.splits =
      index.max(index.min(index.ceilDivide(problem.length, part), wanted), 1);
  return layout;
}

SmallVector<RowLayout, 0> LayoutChooser::run() {
  if (!problem.alongRow)
    return {split(layOutAcrossRows())};
  int64_t best = chooseRowThreads();
  SmallVector<RowLayout, 0> layouts;
  if (std::optional<RowLayout> cluster = layOutCluster())
    layouts.push_back(*cluster);
  layouts.push_back(split(layOutAlongRows(best)));
  if (team.isGrid() && problem.mayShare)
    for (int64_t other : {best / 2, best * 2, best * 4})
      if (other >= getFewestRowThreads() && other <= kMaxRowThreads)
        layouts.push_back(split(layOutAlongRows(other)));
  return layouts;
}

SmallVector<RowLayout, 0> raddle::getRowLayouts(const RowProblem &problem,
                                                const Team &team,
                                                ElementEmitter &emitter) {
  return LayoutChooser(problem, team, emitter).run();
}
