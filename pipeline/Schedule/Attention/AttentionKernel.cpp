//===- AttentionKernel.cpp - Picks the kernel and tile of an attention ----===//

#include "pipeline/Schedule/Attention/AttentionKernel.h"

#include "dialects/GpuTarget.h"
#include "pipeline/Analysis/Estimates.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/Attention/OnlineSoftmax.h"
#include "pipeline/Schedule/Candidates.h"
#include "pipeline/Schedule/Emit/FlowBuilder.h"
#include "pipeline/Schedule/Schedules.h"

using namespace mlir;
using namespace raddle;

static constexpr int64_t kStep = OnlineSoftmax::kStep;
/// A call with one strip of rows and this many keys is a step of decoding.
static constexpr int64_t kManyKeys = 512;
/// A tile with more keys may pad them to this many times as many.
static constexpr double kMostPadding = 1.125;

AttentionKernel::AttentionKernel(AttentionEmitter &program)
    : program(program), emitter(program.emitter),
      queries(emitter, program.queryMatrix, /*needsAlongK=*/true),
      keys(emitter, program.keyMatrix), values(emitter, program.valueMatrix),
      depth(llvm::alignTo(program.depth, kStep)),
      columns(llvm::alignTo(program.columns, kStep)) {}

int64_t AttentionKernel::getLineLength(int64_t size) {
  constexpr int64_t kPanel = 64;
  return size < kPanel ? llvm::PowerOf2Ceil(size) : llvm::alignTo(size, kPanel);
}

int64_t AttentionKernel::getSharedBytes(const AttentionTile &tile) const {
  auto getBytes = [](const OperandTile &operand, int64_t size) {
    return getLineLength(size) * getElementBytes(operand.getElementType());
  };
  return tile.rows * getBytes(queries, depth) +
         tile.stages * tile.keys *
             (getBytes(keys, depth) + getBytes(values, columns));
}

void AttentionKernel::setShapes(const AttentionTile &tile) {
  queries.setShape(tile.rows, getLineLength(depth));
  keys.setShape(tile.keys, getLineLength(depth));
  values.setShape(getLineLength(columns), tile.keys);
}

namespace {
struct Candidate {
  AttentionKernel *kernel;
  AttentionTile tile;
};
} // namespace

/// Returns the first candidate whose rows are more than half full, that wastes
/// few keys, and leaves work for most multiprocessors if smaller ones would.
static Candidate *findBest(AttentionEmitter &program,
                           MutableArrayRef<Candidate> candidates) {
  double rows = program.mostRows.value_or(kDynamicExtent),
         keys = estimateCount(program.keys);
  double multiprocessors =
      GpuTarget::of(program.emitter.fusion).multiprocessors;
  auto padKeys = [&](const AttentionTile &tile) {
    return std::ceil(keys / tile.keys) * tile.keys;
  };
  for (Candidate &candidate : candidates.drop_back()) {
    const AttentionTile &tile = candidate.tile, &next = (&candidate)[1].tile;
    double blocks =
        estimateCount(program.batches) * std::ceil(rows / tile.rows);
    bool isTooTall = (tile.rows > kStep && 2 * rows <= tile.rows) ||
                     (tile.rows > 64 && 2 * blocks <= multiprocessors);
    bool isTooLong = next.rows == tile.rows && next.keys < tile.keys &&
                     padKeys(tile) > kMostPadding * padKeys(next);
    if (!isTooTall && !isTooLong)
      return &candidate;
  }
  return &candidates.back();
}

static void schedule(AttentionEmitter &program, Team &team,
                     StringRef decision) {
  std::array kernels{createWarpgroupAttention(program),
                     createWarpAttention(program)};
  SmallVector<Candidate> candidates;
  for (const std::unique_ptr<AttentionKernel> &kernel : kernels)
    if (kernel)
      for (const AttentionTile &tile : kernel->getTiles())
        candidates.push_back({kernel.get(), tile});
  Candidate *best = findBest(program, candidates);
  std::rotate(candidates.begin(), best, best + 1);

  Candidate chosen = choose(
      program.emitter.fusion, decision, candidates, [&](const Candidate &one) {
        return Parameters{{"rows", one.tile.rows},
                          {"keys", one.tile.keys},
                          {"wgmma", one.kernel == kernels.front().get()}};
      });
  chosen.kernel->emit(team, chosen.tile);
}

void raddle::scheduleAttention(ElementEmitter &emitter, Team &team,
                               const Attention &attention) {
  IndexAlgebra &index = emitter.index;
  AttentionEmitter program(emitter, attention);
  auto scheduleAny = [&] { schedule(program, team, "attention"); };
  if (program.mostRows || index.getType().isIndex() ||
      program.keys.asConstant().value_or(kManyKeys) < kManyKeys)
    return scheduleAny();

  AttentionEmitter decoding(emitter, attention, /*rowBound=*/kStep);
  Value hasFewRows = index.lessThan(decoding.rows, kStep + 1);
  FlowBuilder(emitter.builder, emitter.loc, index)
      .branch(
          index.both(hasFewRows, index.lessThan(kManyKeys - 1, program.keys)),
          [&] { schedule(decoding, team, "attention_decoding"); }, scheduleAny);
}
