//===- RowLayout.cpp - How threads share a reduction's rows ---------------===//

#include "pipeline/Schedule/RowLayout.h"

#include "dialects/GpuTarget.h"
#include "pipeline/Analysis/Estimates.h"

using namespace mlir;
using namespace raddle;

static constexpr int64_t kWarp = GpuTarget::kWarpSize;
/// The vectors of a row that a thread keeps in registers between passes.
static constexpr int64_t kVectorsPerThread = 8;
/// The threads on each multiprocessor that keep enough loads in flight.
static constexpr int64_t kBusyThreads = 1024;

static int64_t getPowerOfTwoFactor(int64_t value) { return value & -value; }

static RowLayout layOutAlongRows(const RowProblem &problem, const Team &team,
                                 IndexAlgebra &index, int64_t busyThreads) {
  RowLayout layout;
  layout.alongRow = true;
  layout.width = index.requireWidth(problem.length, problem.width);
  int64_t vectors = std::max<int64_t>(
      problem.length.asConstant().value_or(problem.likelyLength) / layout.width,
      1);
  double rows = estimateCount(problem.rows);

  // A warp needs no barrier. It takes a row unless that is long, or rows are
  // few.
  int64_t limit = getPowerOfTwoFactor(team.getThreads(512));
  int64_t &shared = layout.rowThreads;
  shared = std::min(
      {kWarp, limit, static_cast<int64_t>(llvm::PowerOf2Ceil(vectors))});
  while (shared < limit && vectors >= 2 * shared &&
         (team.isGrid() ? vectors > kVectorsPerThread * shared ||
                              rows * shared < busyThreads / 8.0
                        : rows * shared < limit))
    shared *= 2;
  layout.threads = team.getThreads(shared > kWarp ? shared : 128);
  return layout;
}

static RowLayout layOutAcrossRows(const RowProblem &problem, const Team &team,
                                  IndexAlgebra &index, int64_t busyThreads) {
  RowLayout layout;
  double length = problem.length.asConstant().value_or(problem.likelyLength);
  double rows = estimateCount(problem.rows);
  bool isShared = problem.mayShare && length > kWarp &&
                  rows / problem.width < team.getThreads(busyThreads / 2);
  layout.threads = team.getThreads(isShared ? 256 : 128);
  // Vectors must not leave threads idle that could have had a row.
  if (isShared || rows / problem.width >= team.getThreads(4096))
    layout.width = index.requireWidth(problem.rows, problem.width);
  if (isShared) {
    // Side by side, enough threads for a line of 128 bytes.
    auto slots = std::min<int64_t>(
        llvm::PowerOf2Ceil(std::max(rows / layout.width, 1.0)),
        std::max<int64_t>(8 * problem.width / layout.width, 8));
    layout.rowThreads =
        layout.threads / std::min({slots, kWarp, layout.threads});
  }
  return layout;
}

RowLayout raddle::chooseRowLayout(const RowProblem &problem, const Team &team,
                                  IndexAlgebra &index,
                                  int64_t multiprocessors) {
  int64_t busyThreads = kBusyThreads * multiprocessors;
  RowLayout layout = problem.alongRow && problem.mayShare
                         ? layOutAlongRows(problem, team, index, busyThreads)
                         : layOutAcrossRows(problem, team, index, busyThreads);
  if (!problem.maySplit || !team.isGrid() || layout.rowThreads == 1)
    return layout;

  // Split if the tiles cannot fill the GPU, and only into parts that are worth
  // a block. Rows that are adjacent and not counted are taken to be many.
  int64_t blocks = busyThreads / layout.threads;
  int64_t part = layout.rowThreads * kVectorsPerThread *
                 (layout.alongRow ? layout.width : 1);
  LinearForm tiles = index.ceilDivide(
      problem.rows, layout.getSlots() * layout.getRowsPerThread());
  if (tiles.asConstant() ? tiles.getConstant() > blocks / 4 : layout.alongRow)
    return layout;
  if (problem.length.asConstant() && problem.length.getConstant() <= 4 * part)
    return layout;
  LinearForm wanted = index.divide(blocks, index.max(tiles, 1));
  layout.splits =
      index.max(index.min(index.ceilDivide(problem.length, part), wanted), 1);
  return layout;
}
