//===- Product.cpp - The schedule of contractions -------------------------===//
//
// A block computes one tile of the result. Its operands' tiles pass through a
// ring of stages in shared memory, several steps of k ahead of their use:
//
//   start the copies of steps 0 ... stages - 2
//   for each step:
//     wait for its copy; barrier
//     start the copy of step + stages - 1, over the stage that was read last
//     multiply
//
// The sums then go through the same memory, so that each thread gets adjacent
// elements of a row, runs the rest of the fusion on them, and stores a vector.
//
//===----------------------------------------------------------------------===//

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "pipeline/Analysis/Combiner.h"
#include "pipeline/Analysis/Estimates.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/FlowBuilder.h"
#include "pipeline/Schedule/Multiplier.h"
#include "pipeline/Schedule/Schedules.h"

using namespace mlir;
using namespace raddle;

using Values = FlowBuilder::Values;

/// Blocks go down this many rows of tiles before they go right, so that those
/// which run together share their operands in L2.
static constexpr int64_t kPanelRows = 8;
/// Added to each row of the sums in shared memory, against bank conflicts.
static constexpr int64_t kRowPadding = 8;

namespace {

class ProductSchedule {
public:
  ProductSchedule(ElementEmitter &emitter, Team &team,
                  const Contraction &contraction, Multiplier &multiplier)
      : emitter(emitter), builder(emitter.builder), loc(emitter.loc),
        index(emitter.index), team(team), flow(builder, loc, index),
        contraction(contraction), multiplier(multiplier),
        lhs(emitter, contraction, /*isLhs=*/true, multiplier.needsAlongK()),
        rhs(emitter, contraction, /*isLhs=*/false, multiplier.needsAlongK()),
        batches(getSize(contraction.batch)), m(getSize(contraction.m)),
        n(getSize(contraction.n)), k(getSize(contraction.k)),
        tile(chooseTile()) {}

  void run();

private:
  /// The first element of a block's tile.
  struct Corner {
    LinearForm batch, row, column;
  };

  LinearForm getSize(ArrayRef<unsigned> loops) {
    return index.product(getExtentsOf(emitter, contraction, loops));
  }
  ProductTile chooseTile() const;
  Corner getCorner(const LinearForm &block, const LinearForm &rows,
                   const LinearForm &columns);
  Value allocate();
  Values emitMainLoop(const Multiplier::Seat &seat, const Corner &corner);
  void emitEpilogue(const Multiplier::Seat &seat, const Corner &corner,
                    Value staged);

  ElementEmitter &emitter;
  OpBuilder &builder;
  Location loc;
  IndexAlgebra &index;
  Team &team;
  FlowBuilder flow;
  const Contraction &contraction;
  Multiplier &multiplier;
  OperandTile lhs, rhs;
  LinearForm batches, m, n, k;
  ProductTile tile;
};

} // namespace

/// Picks the tile with the least time for the busiest multiprocessor. A block
/// takes time for its products and, as small tiles reuse less, for its copies.
ProductTile ProductSchedule::chooseTile() const {
  double multiprocessors = GpuTarget::of(emitter.fusion).multiprocessors;
  auto getTime = [&](const ProductTile &candidate) {
    double blocks = estimateCount(batches) *
                    std::ceil(estimateCount(m) / candidate.m) *
                    std::ceil(estimateCount(n) / candidate.n);
    return std::ceil(blocks / multiprocessors) *
           (candidate.m * candidate.n + 48 * (candidate.m + candidate.n));
  };
  SmallVector<ProductTile> tiles = multiplier.getTiles();
  // Copies through registers, and their addresses, need room beside the sums.
  if (!lhs.isAsynchronous() || !rhs.isAsynchronous() ||
      index.getType().isIndex())
    llvm::erase_if(tiles,
                   [](const ProductTile &t) { return t.m * t.n > 64 * 64; });
  return *llvm::min_element(tiles,
                            [&](const ProductTile &a, const ProductTile &b) {
                              return getTime(a) < getTime(b);
                            });
}

ProductSchedule::Corner ProductSchedule::getCorner(const LinearForm &block,
                                                   const LinearForm &rows,
                                                   const LinearForm &columns) {
  Indices inBatch =
      index.delinearize(block, {batches, index.multiply(rows, columns)});
  Indices inPanel = index.delinearize(
      inBatch[1], {index.ceilDivide(rows, kPanelRows), columns * kPanelRows});
  LinearForm top = inPanel[0] * kPanelRows;
  bool isRagged = !index.isKnownMultiple(rows, kPanelRows);
  Indices place = index.delinearize(
      inPanel[1],
      {columns, isRagged ? index.min(rows - top, kPanelRows) : kPanelRows});
  return {inBatch[0], index.rename(top + place[1]) * tile.m,
          index.rename(place[0]) * tile.n};
}

/// Gives the operands their stages, and returns the same memory for the sums.
Value ProductSchedule::allocate() {
  Type sumType = multiplier.getSumType();
  int64_t sumBytes = tile.m * (tile.n + kRowPadding) * getElementBytes(sumType);
  int64_t lhsBytes = tile.stages * lhs.getBytes(),
          rhsBytes = tile.stages * rhs.getBytes();
  Value memory = team.allocateShared(builder.getI8Type(),
                                     std::max(sumBytes, lhsBytes + rhsBytes));
  auto view = [&](Type type, int64_t offset, int64_t bytes) -> Value {
    auto viewType =
        MemRefType::get({bytes / getElementBytes(type)}, type, AffineMap(),
                        cast<MemRefType>(memory.getType()).getMemorySpace());
    return memref::ViewOp::create(builder, loc, viewType, memory,
                                  index.toIndex(offset), ValueRange());
  };
  lhs.setMemory(view(lhs.getElementType(), 0, lhsBytes));
  rhs.setMemory(view(rhs.getElementType(), lhsBytes, rhsBytes));
  return view(sumType, 0, sumBytes);
}

Values ProductSchedule::emitMainLoop(const Multiplier::Seat &seat,
                                     const Corner &corner) {
  LinearForm steps = index.ceilDivide(k, tile.k);
  // Each step commits a group, if an empty one, so that waits can count them.
  auto startCopy = [&](const LinearForm &step) {
    flow.branch(index.lessThan(step, steps), [&] {
      LinearForm stage = index.digit(step, 1, tile.stages);
      lhs.copy({corner.batch, corner.row, step * tile.k}, stage, seat.thread,
               tile.threads);
      rhs.copy({corner.batch, corner.column, step * tile.k}, stage, seat.thread,
               tile.threads);
    });
    NVVM::CpAsyncCommitGroupOp::create(builder, loc);
  };
  flow.repeat(tile.stages - 1, /*unroll=*/0, startCopy);

  Value zero = arith::ConstantOp::create(
      builder, loc, builder.getZeroAttr(multiplier.getSumType()));
  Values sums = flow.loop(
      0, steps, 1, /*unroll=*/0, Values(tile.m * tile.n / tile.threads, zero),
      [&](const LinearForm &step, ValueRange current) {
        NVVM::CpAsyncWaitGroupOp::create(builder, loc, tile.stages - 2);
        gpu::BarrierOp::create(builder, loc);
        startCopy(step + (tile.stages - 1));
        return multiplier.multiply(seat, index.digit(step, 1, tile.stages),
                                   current);
      });
  gpu::BarrierOp::create(builder, loc);
  return sums;
}

void ProductSchedule::emitEpilogue(const Multiplier::Seat &seat,
                                   const Corner &corner, Value staged) {
  linalg::GenericOp op = contraction.op;
  OpOperand &init = *op.getDpsInitOperand(0);
  auto outputs =
      llvm::to_vector(llvm::seq<int64_t>(emitter.fusion.getOutputs().size()));
  int64_t width = index.requireWidth(
      n, std::min<int64_t>(4, GpuTarget::kVectorBytes /
                                  getElementBytes(multiplier.getSumType())));
  int64_t runs = tile.n / width;

  auto finishRun = [&](const LinearForm &row, const LinearForm &column) {
    Indices addresses;
    SmallVector<Point, 0> loops(width), elements;
    for (auto [lane, point] : llvm::enumerate(loops)) {
      addresses.push_back(row * (tile.n + kRowPadding) + column + lane);
      placeLoops(emitter, contraction, contraction.batch, corner.batch, point);
      placeLoops(emitter, contraction, contraction.m, corner.row + row, point);
      placeLoops(emitter, contraction, contraction.n,
                 corner.column + column + lane, point);
      point.row = lane;
      elements.push_back(
          emitter.applyMap(op.getMatchingIndexingMap(&init), point));
    }
    Lanes results;
    Values sums = createLoads(builder, loc, index, staged, addresses);
    for (auto [initial, sum] :
         llvm::zip_equal(emitter.evaluate(init, loops), sums))
      llvm::append_range(results, Combiner::match(op)->merge(
                                      builder, loc, initial,
                                      convertScalarToDtype(
                                          builder, loc, sum, initial.getType(),
                                          /*isUnsignedCast=*/false),
                                      /*lhsIsInitial=*/true));
    emitter.provide(op.getResult(0), results);
    emitter.store(outputs, elements, emitter.getExtents(op.getResult(0)));
  };

  int64_t rowsAtOnce = tile.threads / runs;
  LinearForm column = index.digit(seat.thread, 1, runs) * width;
  flow.repeat(tile.m / rowsAtOnce, /*unroll=*/0, [&](const LinearForm &pass) {
    LinearForm row = pass * rowsAtOnce + index.divide(seat.thread, runs);
    Value inRows = index.lessThan(corner.row + row, m);
    flow.branch(index.both(inRows, index.lessThan(corner.column + column, n)),
                [&] { finishRun(row, column); });
  });
}

void ProductSchedule::run() {
  lhs.setShape(tile.m, tile.k);
  rhs.setShape(tile.n, tile.k);
  LinearForm rows = index.ceilDivide(m, tile.m),
             columns = index.ceilDivide(n, tile.n);
  team.forEachTile(
      "product", index.product({batches, rows, columns}), tile.threads,
      [&](const LinearForm &block, const LinearForm &thread) {
        Value staged = allocate();
        Corner corner = getCorner(block, rows, columns);
        Multiplier::Seat seat{tile, lhs, rhs, thread};
        Values sums = emitMainLoop(seat, corner);

        Indices addresses;
        for (auto &[row, column] : multiplier.getPlaces(seat))
          addresses.push_back(row * (tile.n + kRowPadding) + column);
        createStores(builder, loc, index, staged, addresses, sums);
        gpu::BarrierOp::create(builder, loc);
        emitEpilogue(seat, corner, staged);
      });
}

void raddle::scheduleContraction(ElementEmitter &emitter, Team &team,
                                 const Contraction &contraction) {
  std::unique_ptr<Multiplier> multiplier =
      createTensorCoreMultiplier(emitter, contraction);
  if (!multiplier)
    multiplier = createScalarMultiplier(emitter, contraction);
  ProductSchedule(emitter, team, contraction, *multiplier).run();
}
