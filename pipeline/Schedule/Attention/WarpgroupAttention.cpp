//===- WarpgroupAttention.cpp - Attention with wgmma ----------------------===//
//
// After Shah et al., "FlashAttention-3" (2024). The producer brings the keys
// and the values by bulk copies, into a ring each. A consumer has 64 rows, and
// keeps its weights in registers as the left operand of the second product.
// That runs one tile behind, so the tensor cores have work during the softmax:
//
//   start  scores = queries x keys[j]
//   start  o += weights x values[j - 1]
//   wait for the scores;  softmax
//   wait for o;  correct it;  weights = the rounded scores
//
// Two consumers take turns to start their products, so that the softmax of one
// also falls during the products of the other.
//
//===----------------------------------------------------------------------===//

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/Attention/AttentionKernel.h"
#include "pipeline/Schedule/Attention/OnlineSoftmax.h"
#include "pipeline/Schedule/Emit/FlowBuilder.h"
#include "pipeline/Schedule/Tiles/TensorMap.h"
#include "pipeline/Schedule/Tiles/Warpgroups.h"
#include "pipeline/Schedule/Tiles/Wgmma.h"

using namespace mlir;
using namespace raddle;

using Values = FlowBuilder::Values;

static constexpr int64_t kStep = OnlineSoftmax::kStep;
/// The registers that a thread may spend on scores, weights and sums.
static constexpr int64_t kRegisters = 192;
static constexpr int64_t kProducerRegisters = 24;

namespace {

class WarpgroupAttention final : public AttentionKernel {
public:
  explicit WarpgroupAttention(AttentionEmitter &program)
      : AttentionKernel(program), index(emitter.index),
        flow(emitter.builder, emitter.loc, index),
        keyMap(TensorMap::find(emitter, keys)),
        valueMap(TensorMap::find(emitter, values)) {}

  SmallVector<AttentionTile> getTiles() const override;
  void emit(Team &team, const AttentionTile &tile) override;

private:
  /// A consumer's registers.
  struct State {
    MutableArrayRef<Value> statistics, sums, weights;
  };

  bool takesTurns() const { return tile.rows > Wgmma::kRows; }
  void produce();
  Values startScores(const LinearForm &position);
  void waitForKeys(const LinearForm &position, const LinearForm &last);
  void startSums(const LinearForm &position, State state);
  void advance(const LinearForm &behind, const LinearForm &last, State state);
  Values pack(ArrayRef<Value> weights);
  Values visitKeys(ArrayRef<Value> initial);
  void consume(AttentionGrid &grid);

  IndexAlgebra &index;
  FlowBuilder flow;
  std::optional<TensorMap> keyMap, valueMap;

  AttentionTile tile{};
  AttentionGrid::Job job;
  std::optional<Warpgroups> block;
  std::optional<StageRing> keyRing, valueRing;
  std::optional<OnlineSoftmax> softmax;
};

} // namespace

SmallVector<AttentionTile> WarpgroupAttention::getTiles() const {
  auto fits = [](const std::optional<TensorMap> &map,
                 const OperandTile &operand, int64_t side, int64_t k) {
    return map && map->fits(operand.isAlongK() ? TileLayout{side, k}
                                               : TileLayout{k, side});
  };
  // The barriers get the room of one alignment.
  int64_t room = GpuTarget::of(emitter.fusion).sharedBytesPerBlock -
                 TileLayout::kAlignment;
  SmallVector<AttentionTile> tiles;
  for (int64_t consumers : {2, 1}) {
    size_t end = tiles.size() + 2;
    for (int64_t count : {128, 80, 64, 32}) {
      AttentionTile candidate{consumers * Wgmma::kRows, count,
                              consumers * Warpgroups::kWarps, 2};
      // A mask or a bias that is loaded takes about twice the scores' room.
      int64_t registers =
          count * (program.isAdjustedHeavily() ? 7 : 3) / 4 + columns / 2;
      // Lengths are mostly powers of two, so 80 is only for lack of room.
      if (count == 80 &&
          (tiles.size() + 2 != end || program.isAdjustedHeavily()))
        continue;
      if (tiles.size() < end && registers <= kRegisters &&
          getSharedBytes(candidate) <= room &&
          fits(keyMap, keys, count, getLineLength(depth)) &&
          fits(valueMap, values, getLineLength(columns), count))
        tiles.push_back(candidate);
    }
  }
  return tiles;
}

/// The values of a tile are needed only after the keys of the next.
void WarpgroupAttention::produce() {
  LinearForm keyBatch = program.getKeyBatch(job.batch),
             valueBatch = program.getValueBatch(job.batch);
  auto load = [&](StageRing &ring, TensorMap &map, const OperandTile &operand,
                  const LinearForm &position, const Matrix::Position &origin) {
    ring.acquire(position);
    map.load(origin, operand.getMemory(), ring.getStage(position),
             ring.expect(position, operand.getBytes()));
  };
  LinearForm count = job.end - job.begin;
  flow.repeat(count + 1, /*unroll=*/0, [&](const LinearForm &position) {
    LinearForm key = (job.begin + position) * tile.keys;
    flow.branch(index.lessThan(position, count), [&] {
      load(*keyRing, *keyMap, keys, position, {keyBatch, key, 0});
    });
    flow.branch(index.lessThan(0, position), [&] {
      load(*valueRing, *valueMap, values, index.rename(position - 1),
           {valueBatch, 0, index.rename(key - tile.keys)});
    });
  });
}

Values WarpgroupAttention::startScores(const LinearForm &position) {
  Wgmma wgmma(emitter, keys.getElementType());
  LinearForm stage = keyRing->getStage(position);
  Values scores(tile.keys / 2,
                LLVM::UndefOp::create(emitter.builder, emitter.loc,
                                      emitter.builder.getF32Type()));
  wgmma.fence({});
  for (int64_t k = 0; k < depth; k += kStep) {
    Wgmma::Operand lhs =
        wgmma.describe(queries, 0, block->group * Wgmma::kRows, k);
    wgmma.multiply(lhs, wgmma.describe(keys, stage, 0, k), scores,
                   /*accumulates=*/k != 0);
  }
  wgmma.commit();
  return scores;
}

void WarpgroupAttention::waitForKeys(const LinearForm &position,
                                     const LinearForm &last) {
  flow.branch(index.lessThan(position - 1, last),
              [&] { keyRing->wait(position); });
}

void WarpgroupAttention::startSums(const LinearForm &position, State state) {
  auto [statistics, sums, weights] = state;
  Wgmma wgmma(emitter, values.getElementType());
  LinearForm stage = valueRing->getStage(position);
  valueRing->wait(position);
  auto registers = llvm::to_vector(llvm::concat<Value>(weights, sums));
  wgmma.fence(registers);
  llvm::copy(ArrayRef(registers).drop_front(weights.size()), sums.begin());
  for (int64_t k = 0; k < tile.keys; k += kStep)
    wgmma.multiply({llvm::to_vector<4>(ArrayRef(registers).slice(k / 4, 4))},
                   wgmma.describe(values, stage, 0, k), sums);
  wgmma.commit();
}

Values WarpgroupAttention::pack(ArrayRef<Value> weights) {
  Values registers;
  for (int64_t k = 0; k < tile.keys; k += kStep)
    llvm::append_range(registers,
                       softmax->pack(weights, k, values.getElementType()));
  return registers;
}

/// Multiplies the keys after `behind`, and the values at `behind`.
void WarpgroupAttention::advance(const LinearForm &behind,
                                 const LinearForm &last, State state) {
  Wgmma wgmma(emitter, keys.getElementType());
  if (takesTurns())
    block->waitForTurn();
  Values scores = startScores(behind + 1);
  startSums(behind, state);
  if (takesTurns())
    block->passTurn();

  softmax->fetch(job.begin + behind + 1);
  wgmma.wait(1, scores);
  keyRing->release(behind + 1);
  Values corrections =
      softmax->update(job.begin + behind + 1, scores, state.statistics);

  // Both LLVM and ptxas would put the softmax after the wait for the sums. So a
  // wait that is already over names the weights, and the wait for the next keys
  // ends the basic block.
  wgmma.wait(1, scores);
  waitForKeys(behind + 2, last);
  wgmma.wait(0, state.sums);
  valueRing->release(behind);
  softmax->correct(state.sums, corrections);
  llvm::copy(pack(scores), state.weights.begin());
}

/// For at least one tile of keys. Takes and returns the statistics and the
/// sums.
Values WarpgroupAttention::visitKeys(ArrayRef<Value> initial) {
  Wgmma wgmma(emitter, keys.getElementType());
  size_t sums = columns / 2, statistics = initial.size() - sums;
  auto divide = [&](MutableArrayRef<Value> all) {
    return State{all.take_front(statistics), all.slice(statistics, sums),
                 all.drop_front(statistics + sums)};
  };
  if (takesTurns())
    flow.branch(index.lessThan(0, block->group), [&] { block->passTurn(); });

  Values all(initial);
  LinearForm last = index.rename(job.end - job.begin - 1);
  keyRing->wait(0);
  Values scores = startScores(0);
  softmax->fetch(job.begin);
  wgmma.wait(0, scores);
  keyRing->release(0);
  softmax->update(job.begin, scores, divide(all).statistics);
  llvm::append_range(all, pack(scores));
  waitForKeys(1, last);

  all = flow.loop(0, last, 1, /*unroll=*/0, all,
                  [&](const LinearForm &behind, ValueRange current) {
                    Values next(current);
                    advance(behind, last, divide(next));
                    return next;
                  });

  startSums(last, divide(all));
  wgmma.wait(0, divide(all).sums);
  if (takesTurns())
    flow.branch(index.lessThan(block->group, 1), [&] { block->waitForTurn(); });
  all.truncate(initial.size());
  return all;
}

void WarpgroupAttention::consume(AttentionGrid &grid) {
  LinearForm group = index.digit(block->group, 1, tile.rows / Wgmma::kRows);
  grid.copyQueries(job, queries, group * Wgmma::kRows, Wgmma::kRows,
                   block->member, Warpgroups::kThreads);
  block->fenceSharedWrites();
  block->synchronize();

  softmax.emplace(grid, job, group * Warpgroups::kWarps + block->warp,
                  block->lane);
  Values state = softmax->getInitialState();
  size_t split = state.size();
  llvm::append_range(state, softmax->getZeros(columns));
  state = flow.guard(index.lessThan(job.begin, job.end), state,
                     [&] { return visitKeys(state); });
  MutableArrayRef<Value> sums = MutableArrayRef(state).drop_front(split);
  softmax->formRuns(sums);
  softmax->store(ArrayRef(state).take_front(split), sums);
}

void WarpgroupAttention::emit(Team &team, const AttentionTile &chosen) {
  tile = chosen;
  setShapes(tile);
  int64_t consumers = tile.warps / Warpgroups::kWarps;
  AttentionGrid grid(program, team, tile, /*resident=*/1);
  grid.launch(
      (consumers + 1) * Warpgroups::kThreads,
      [&](const AttentionGrid::Job &own, const LinearForm &thread) {
        job = own;
        block.emplace(emitter, team, thread, consumers);
        for (OperandTile *operand : {&queries, &keys, &values})
          operand->setMemory(block->allocateTiles(
              operand->getElementType(),
              operand->getBytes() * (operand == &queries ? 1 : tile.stages)));
        keyMap->declareLoads(keys.getLayout());
        valueMap->declareLoads(values.getLayout());
        keyRing.emplace(*block, tile.stages, /*fills=*/1, consumers);
        valueRing.emplace(*block, tile.stages, /*fills=*/1, consumers);
        block->split(
            kProducerRegisters, [&] { block->inOneThread([&] { produce(); }); },
            [&] { consume(grid); });
      });
}

std::unique_ptr<AttentionKernel>
raddle::createWarpgroupAttention(AttentionEmitter &program) {
  // With dynamic shapes, the version with 64-bit indices is rarely launched.
  IndexAlgebra &index = program.emitter.index;
  bool isRare =
      index.getType().isIndex() &&
      !llvm::all_of(
          ArrayRef{program.batches, program.rows, program.keys},
          [](const LinearForm &size) { return size.asConstant().has_value(); });
  auto isHalf = [](OpOperand *operand) {
    return getElementBytes(operand->get().getType()) == 2;
  };
  if (!Warpgroups::canRun(program.emitter.fusion) || isRare ||
      !isHalf(program.attention.key) || !isHalf(program.attention.value) ||
      !program.scoresOnTensorCores() || !program.weighsOnTensorCores())
    return nullptr;
  return std::make_unique<WarpgroupAttention>(program);
}
