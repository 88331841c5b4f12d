//===- WarpgroupProduct.cpp - Products with wgmma -------------------------===//
//
// A block stays on its multiprocessor and takes one task after another. Its
// producer fills a ring of stages, by bulk copies where those can address an
// operand and else by `cp.async`, and runs ahead into the next task while the
// consumers finish this one. Two consumers either share each tile, or take
// turns with a tile each, so that one multiplies while the other finishes.
//
// The two blocks of a cluster take tiles that lie one below the other. Each
// loads half of the right operand's tile, into both.
//
//===----------------------------------------------------------------------===//

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/Emit/FlowBuilder.h"
#include "pipeline/Schedule/Product/FragmentEpilogue.h"
#include "pipeline/Schedule/Tiles/Wgmma.h"

using namespace mlir;
using namespace raddle;

using Values = FlowBuilder::Values;

/// A step of k is one swizzled line.
static constexpr int64_t kStepBytes = 128, kMaxStages = 8;
/// With no more rows or columns, half of any tile would be empty.
static constexpr int64_t kNarrowSide = 32;

namespace {

class WarpgroupKernel final : public ProductKernel {
public:
  explicit WarpgroupKernel(Product &product)
      : product(product), tile(product.tile), emitter(product.emitter),
        index(emitter.index), flow(emitter.builder, emitter.loc, index),
        wgmma(emitter, product.coreType),
        operands{{{product.lhs, TensorMap::find(emitter, product.lhs)},
                  {product.rhs, TensorMap::find(emitter, product.rhs)}}} {}

  SmallVector<ProductTile> getTiles() const override;
  void emit() override;

private:
  struct Operand {
    /// Whether bulk copies can bring a tile that has `side` by `k` elements.
    bool isBulk(int64_t side, int64_t k) const {
      return map && map->fits(tile.isAlongK() ? TileLayout{side, k}
                                              : TileLayout{k, side});
    }

    OperandTile &tile;
    std::optional<TensorMap> map;
  };

  int64_t getBulkBytes() const;
  bool hasThreadCopies() const { return !operands[0].map || !operands[1].map; }
  LinearForm forEachTask(
      const LinearForm &first, const LinearForm &stride,
      const LinearForm &position,
      function_ref<LinearForm(const LinearForm &, const LinearForm &)> body);
  void fill(const Product::Task &task, const LinearForm &step,
            const LinearForm &position);
  void produce();
  Values multiply(const Product::Task &task, const LinearForm &position,
                  const LinearForm &top, function_ref<void()> whenIssued);
  void consume(FragmentEpilogue &epilogue);

  Product &product;
  const ProductTile &tile;
  ElementEmitter &emitter;
  IndexAlgebra &index;
  FlowBuilder flow;
  Wgmma wgmma;
  std::array<Operand, 2> operands;

  std::optional<Warpgroups> block;
  std::optional<StageRing> ring;
  /// This block's cluster, of how many, and its rank in that.
  LinearForm cluster, clusters, rank;
};

} // namespace

SmallVector<ProductTile> WarpgroupKernel::getTiles() const {
  struct Shape {
    int64_t m, n, groups, turns;
  };
  constexpr Shape kShapes[] = {
      {128, 256, 2, 1}, {128, 192, 2, 1}, {128, 128, 2, 1},
      {128, 64, 2, 1},  {128, 128, 1, 2}, {64, 256, 1, 2},
      {128, 64, 1, 2},  {64, 128, 1, 1},  {64, 64, 1, 1}};
  int64_t k = kStepBytes / getElementBytes(product.coreType);
  SmallVector<ProductTile> tiles;
  for (auto [m, n, groups, turns] : kShapes) {
    bool isRhsBulk = operands[1].isBulk(n, k);
    if (!(operands[0].isBulk(m, k) || product.lhs.isCopiedInChunks()) ||
        !(isRhsBulk || product.rhs.isCopiedInChunks()))
      continue;
    // The barriers get the room of one alignment.
    int64_t room = GpuTarget::of(emitter.fusion).sharedBytesPerBlock -
                   TileLayout::kAlignment -
                   groups * turns * FragmentEpilogue::kBytesPerWarpgroup;
    int64_t stages = std::min(kMaxStages, room / ((m + n) * kStepBytes));
    tiles.push_back({m, n, k, groups * Warpgroups::kThreads, stages, turns});
    // A smaller tile is chosen where L2 is not the limit.
    if (isRhsBulk && m * n >= 128 * 128) {
      tiles.push_back(tiles.back());
      tiles.back().cluster = 2;
    }
  }
  return tiles;
}

int64_t WarpgroupKernel::getBulkBytes() const {
  int64_t bytes = 0;
  for (const Operand &operand : operands)
    bytes += operand.map ? operand.tile.getBytes() : 0;
  return bytes;
}

/// Runs `body` for the tasks from `first`, with the position in the ring of
/// each one's first step. `body` returns the next position, and this the last.
LinearForm WarpgroupKernel::forEachTask(
    const LinearForm &first, const LinearForm &stride,
    const LinearForm &position,
    function_ref<LinearForm(const LinearForm &, const LinearForm &)> body) {
  Values end = flow.loop(first, product.countTasks(), stride, /*unroll=*/0,
                         index.materialize(position),
                         [&](const LinearForm &number, ValueRange state) {
                           return Values{index.materialize(
                               body(number, index.declare(state.front())))};
                         });
  return index.declare(end.front());
}

//===----------------------------------------------------------------------===//
// The producer
//===----------------------------------------------------------------------===//

void WarpgroupKernel::fill(const Product::Task &task, const LinearForm &step,
                           const LinearForm &position) {
  std::array origins = product.getOrigins(task, step);
  LinearForm stage = ring->getStage(position);
  auto startBulkCopies = [&] {
    Value barrier = ring->expect(position, getBulkBytes());
    for (auto [operand, origin] : llvm::zip_equal(operands, origins))
      if (operand.map)
        operand.map->load(origin, operand.tile.getMemory(), stage, barrier,
                          rank);
  };
  ring->acquire(position);
  if (!hasThreadCopies())
    return startBulkCopies();

  if (getBulkBytes())
    block->inOneThread(startBulkCopies);
  for (auto [operand, origin] : llvm::zip_equal(operands, origins))
    if (!operand.map)
      operand.tile.copy(origin, stage, block->member, Warpgroups::kThreads);
  ring->arriveAfterCopies(position);
}

void WarpgroupKernel::produce() {
  LinearForm end = forEachTask(
      cluster, clusters, 0,
      [&](const LinearForm &number, const LinearForm &position) {
        Product::Task task = product.getTask(number, rank, /*isClamped=*/true);
        flow.repeat(task.steps, /*unroll=*/0, [&](const LinearForm &step) {
          fill(task, step, index.rename(position + step));
        });
        return position + task.steps;
      });
  if (hasThreadCopies()) {
    // No thread ends before its copies.
    NVVM::CpAsyncCommitGroupOp::create(emitter.builder, emitter.loc);
    NVVM::CpAsyncWaitGroupOp::create(emitter.builder, emitter.loc, 0);
  }
  if (tile.cluster > 1)
    ring->drain(end);
}

//===----------------------------------------------------------------------===//
// The consumers
//===----------------------------------------------------------------------===//

/// Returns the sums of this warpgroup's rows, which start at `top` in the tile.
/// The products of one step run while the next step's are started.
Values WarpgroupKernel::multiply(const Product::Task &task,
                                 const LinearForm &first, const LinearForm &top,
                                 function_ref<void()> whenIssued) {
  OpBuilder &builder = emitter.builder;
  Value zero = arith::ConstantOp::create(builder, emitter.loc,
                                         builder.getZeroAttr(product.sumType));
  Values sums = flow.loop(
      0, task.steps, 1, /*unroll=*/0,
      Values(tile.m * tile.n / tile.threads, zero),
      [&](const LinearForm &step, ValueRange current) {
        LinearForm position = index.rename(first + step),
                   stage = ring->getStage(position);
        ring->wait(position);
        if (hasThreadCopies())
          block->fenceSharedWrites();
        Values next(current);
        wgmma.fence(next);
        int64_t perSlab = tile.n / 2;
        for (int64_t k = 0; k < tile.k; k += wgmma.getDepth())
          for (int64_t slab : llvm::seq(std::ssize(next) / perSlab)) {
            Wgmma::Operand lhs = wgmma.describe(product.lhs, stage,
                                                top + slab * Wgmma::kRows, k);
            wgmma.multiply(
                lhs, wgmma.describe(product.rhs, stage, 0, k),
                MutableArrayRef(next).slice(slab * perSlab, perSlab));
          }
        wgmma.commit();
        wgmma.wait(1);
        flow.branch(index.lessThan(0, step),
                    [&] { ring->release(index.rename(position - 1)); });
        return next;
      });
  whenIssued();
  wgmma.wait(0, sums);
  flow.branch(index.lessThan(0, task.steps),
              [&] { ring->release(index.rename(first + task.steps - 1)); });
  return sums;
}

void WarpgroupKernel::consume(FragmentEpilogue &epilogue) {
  bool takesTurns = tile.turns > 1;
  LinearForm turn = takesTurns ? block->group : 0;
  LinearForm top =
      tile.threads > Warpgroups::kThreads ? block->group * (tile.m / 2) : 0;
  // Where consumers take turns, k is not split, so all tasks are as long.
  LinearForm firstPosition =
      index.multiply(turn, index.ceilDivide(product.k, tile.k));
  forEachTask(
      cluster + index.multiply(turn, clusters), clusters * tile.turns,
      firstPosition, [&](const LinearForm &number, const LinearForm &position) {
        Product::Task task = product.getTask(number, rank);
        if (takesTurns)
          flow.branch(index.lessThan(cluster, number),
                      [&] { block->waitForTurn(); });
        Values sums = multiply(task, position, top, [&] {
          if (takesTurns)
            flow.branch(index.lessThan(number + clusters, product.countTasks()),
                        [&] { block->passTurn(); });
        });
        epilogue.finish(task, top, sums);
        return position + task.steps * tile.turns;
      });
  epilogue.drain();
}

void WarpgroupKernel::emit() {
  for (auto [operand, side] :
       llvm::zip_equal(operands, std::array{tile.m, tile.n}))
    if (!operand.isBulk(side, tile.k))
      operand.map.reset();
  FragmentEpilogue epilogue(product);
  LinearForm multiprocessors =
      index.lift(MultiprocessorsOp::create(emitter.builder, emitter.loc,
                                           emitter.builder.getIndexType())
                     .getResult());
  clusters = index.min(index.divide(multiprocessors, tile.cluster),
                       product.countTasks());
  index.materialize(clusters);

  int64_t readers = tile.threads / Warpgroups::kThreads,
          consumers = readers * tile.turns;
  product.team.forEachTile(
      "product", clusters * tile.cluster,
      (consumers + 1) * Warpgroups::kThreads,
      [&](const LinearForm &number, const LinearForm &thread) {
        cluster = index.divide(number, tile.cluster);
        rank = index.digit(number, 1, tile.cluster);
        block.emplace(emitter, product.team, thread, consumers, tile.cluster);
        for (auto [operand, sharers] : llvm::zip_equal(
                 operands, std::array<int64_t, 2>{1, tile.cluster})) {
          operand.tile.setMemory(block->allocateTiles(
              product.coreType, tile.stages * operand.tile.getBytes()));
          if (operand.map)
            operand.map->declareLoads(operand.tile.getLayout(), sharers);
        }
        epilogue.declare(*block, consumers);
        int64_t fills = (getBulkBytes() ? 1 : 0) +
                        (hasThreadCopies() ? Warpgroups::kThreads : 0);
        ring.emplace(*block, tile.stages, fills, readers);

        // A thread that copies keeps the addresses of its chunks. If those are
        // of the smaller operand only, the widest tiles' sums need the room
        // more.
        bool isWide = tile.n > 128 && operands[1].map;
        block->split(/*producerRegisters=*/!hasThreadCopies() ? 40
                     : isWide                                 ? 88
                                                              : 120,
                     [&] {
                       hasThreadCopies()
                           ? produce()
                           : block->inOneThread([&] { produce(); });
                     },
                     [&] { consume(epilogue); });
      });
}

std::unique_ptr<ProductKernel> raddle::createWarpgroupKernel(Product &product) {
  auto isNarrow = [](const LinearForm &side) {
    return side.asConstant().value_or(INT64_MAX) <= kNarrowSide;
  };
  if (!product.coreType || !Warpgroups::canRun(product.emitter.fusion) ||
      isNarrow(product.m) || isNarrow(product.n))
    return nullptr;
  if (getElementBytes(product.coreType) != 2 &&
      !(product.lhs.isAlongK() && product.rhs.isAlongK()))
    return nullptr;
  // With dynamic shapes, the version with 64-bit indices is rarely launched.
  if (product.emitter.index.getType().isIndex() &&
      !product.emitter.index
           .product({product.batches, product.m, product.n, product.k})
           .asConstant())
    return nullptr;
  return std::make_unique<WarpgroupKernel>(product);
}
