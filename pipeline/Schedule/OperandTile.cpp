//===- OperandTile.cpp - A product's operand in shared memory -------------===//

#include "pipeline/Schedule/OperandTile.h"

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/FlowBuilder.h"

using namespace mlir;
using namespace raddle;

/// The chunks that cover all banks, and the least that `cp.async` moves.
static constexpr int64_t kChunksInBanks = 8;
static constexpr int64_t kMinCopyBytes = 4;

Indices raddle::getExtentsOf(ElementEmitter &emitter,
                             const Contraction &contraction,
                             ArrayRef<unsigned> loops) {
  Indices all = emitter.getLoopExtents(contraction.op);
  return llvm::map_to_vector<4>(loops,
                                [&](unsigned loop) { return all[loop]; });
}

void raddle::placeLoops(ElementEmitter &emitter, const Contraction &contraction,
                        ArrayRef<unsigned> loops, const LinearForm &position,
                        Point &point) {
  point.indices.resize(linalg::GenericOp(contraction.op).getNumLoops());
  Indices indices = emitter.index.delinearize(
      position, getExtentsOf(emitter, contraction, loops));
  for (auto [loop, i] : llvm::zip_equal(loops, indices))
    point.indices[loop] = i;
}

OperandTile::OperandTile(ElementEmitter &emitter,
                         const Contraction &contraction, bool isLhs,
                         bool needsAlongK)
    : emitter(emitter), contraction(contraction),
      operand(isLhs ? *contraction.lhs : *contraction.rhs),
      sideLoops(isLhs ? contraction.m : contraction.n) {
  auto getAdjacentBytes = [&](bool direction) {
    return emitter
        .rehearse([&](ElementEmitter &trial) {
          trial.evaluate(
              operand, trial.getNeighbours(trial.getLoopExtents(contraction.op),
                                           direction ? contraction.k.back()
                                                     : sideLoops.back()));
        })
        .adjacentBytes;
  };
  alongK = needsAlongK || getAdjacentBytes(true) > getAdjacentBytes(false);
  copyWidth = findCopyWidth();
}

Type OperandTile::getElementType() const {
  return getElementTypeOrSelf(operand.get());
}

int64_t OperandTile::getChunk() const {
  return GpuTarget::kVectorBytes / getElementBytes(getElementType());
}

void OperandTile::setShape(int64_t side, int64_t k) {
  lines = alongK ? side : k;
  lineLength = alongK ? k : side;
}

int64_t OperandTile::getBytes() const {
  return lines * lineLength * getElementBytes(getElementType());
}

/// Returns the points of `count` successive elements of a line.
SmallVector<Point, 0> OperandTile::getLine(ElementEmitter &at, Origin origin,
                                           int64_t count) const {
  SmallVector<Point, 0> points(count);
  for (Point &point : points) {
    placeLoops(at, contraction, contraction.batch, origin.batch, point);
    placeLoops(at, contraction, sideLoops, origin.side, point);
    placeLoops(at, contraction, contraction.k, origin.k, point);
    (alongK ? origin.k : origin.side) += 1;
  }
  return points;
}

/// Returns where a run of `width` elements is stored, if it is aligned, in one
/// piece, and wholly inside or outside the operand and its padding.
std::optional<ElementEmitter::Place>
OperandTile::locateRun(ElementEmitter &at, const Origin &origin,
                       int64_t width) const {
  LinearForm length = at.index.product(
      getExtentsOf(at, contraction, alongK ? contraction.k : sideLoops));
  std::optional<ElementEmitter::Place> first;
  for (auto [i, point] : llvm::enumerate(getLine(at, origin, width))) {
    std::optional<ElementEmitter::Place> place = at.locate(operand, point);
    if (!first)
      first = place;
    if (!place || place->address - first->address != static_cast<int64_t>(i) ||
        place->isStored != first->isStored)
      return std::nullopt;
  }
  if (!at.index.requireMultiple(length, width) ||
      !at.index.requireMultiple(first->address, width))
    return std::nullopt;
  return first;
}

int64_t OperandTile::findCopyWidth() {
  int64_t least =
      llvm::divideCeil(kMinCopyBytes, getElementBytes(getElementType()));
  for (int64_t width = getChunk(); width >= least; width /= 2) {
    bool fits = false;
    emitter.rehearse([&](ElementEmitter &trial) {
      LinearForm along = trial.getUnknown() * width,
                 across = trial.getUnknown();
      Origin origin{trial.getUnknown(), alongK ? across : along,
                    alongK ? along : across};
      fits = locateRun(trial, origin, width).has_value();
    });
    if (fits)
      return width;
  }
  return 0;
}

LinearForm OperandTile::getAddress(const LinearForm &stage,
                                   const LinearForm &side,
                                   const LinearForm &k) const {
  IndexAlgebra &index = emitter.index;
  const LinearForm &line = alongK ? side : k, &place = alongK ? k : side;
  int64_t period = std::min(lineLength / getChunk(), kChunksInBanks);
  LinearForm phase = index.digit(line, kChunksInBanks / period, period);
  LinearForm chunk = index.digit(place, getChunk(), period);
  LinearForm permuted = index.exclusiveOr(chunk, phase, period);
  return (stage * lines + line) * lineLength + place +
         (permuted - chunk) * getChunk();
}

Value OperandTile::isInside(const Origin &origin) {
  IndexAlgebra &index = emitter.index;
  auto isBelow = [&](const LinearForm &i, ArrayRef<unsigned> loops,
                     int64_t tile) {
    LinearForm extent =
        index.product(getExtentsOf(emitter, contraction, loops));
    bool isRagged = !extent.asConstant() || extent.getConstant() % tile != 0;
    return isRagged ? index.lessThan(i, extent) : Value();
  };
  Value inSide = isBelow(origin.side, sideLoops, alongK ? lines : lineLength);
  return index.both(
      inSide, isBelow(origin.k, contraction.k, alongK ? lineLength : lines));
}

LogicalResult OperandTile::copyAsynchronously(const Origin &origin,
                                              const LinearForm &address) {
  OpBuilder &builder = emitter.builder;
  IndexAlgebra &index = emitter.index;
  std::optional<ElementEmitter::Place> place =
      locateRun(emitter, origin, copyWidth);
  if (!place)
    return failure();
  Value count;
  if (Value isStored = index.both(isInside(origin), place->isStored)) {
    Value all = index.toIndex(copyWidth);
    count = arith::SelectOp::create(builder, emitter.loc, isStored, all,
                                    index.toIndex(0));
  }
  Value target = index.toIndex(address);
  nvgpu::DeviceAsyncCopyOp::create(
      builder, emitter.loc, builder.getType<nvgpu::DeviceAsyncTokenType>(),
      memory, target, place->flat, index.toIndex(place->address),
      builder.getIndexAttr(copyWidth), count,
      /*bypassL1=*/copyWidth == getChunk() ? builder.getUnitAttr() : nullptr);
  return success();
}

void OperandTile::copyThroughRegisters(Origin origin, const LinearForm &address,
                                       int64_t width) {
  OpBuilder &builder = emitter.builder;
  FlowBuilder flow(builder, emitter.loc, emitter.index);
  Value zero = arith::ConstantOp::create(builder, emitter.loc,
                                         builder.getZeroAttr(getElementType()));
  Indices addresses;
  Lanes values;
  for (int64_t i : llvm::seq(width)) {
    addresses.push_back(address + i);
    llvm::append_range(values, flow.guard(isInside(origin), zero, [&] {
      return FlowBuilder::Values(
          emitter.evaluate(operand, getLine(emitter, origin, 1)));
    }));
    (alongK ? origin.k : origin.side) += 1;
  }
  createStores(builder, emitter.loc, emitter.index, memory, addresses, values);
}

void OperandTile::copy(const Origin &origin, const LinearForm &stage,
                       const LinearForm &thread, int64_t threads) {
  IndexAlgebra &index = emitter.index;
  FlowBuilder flow(emitter.builder, emitter.loc, index);
  int64_t width =
      isAsynchronous()
          ? copyWidth
          : llvm::divideCeil(kMinCopyBytes, getElementBytes(getElementType()));
  int64_t runs = lineLength / width;
  flow.loop(thread, lines * runs, threads, /*unroll=*/32, {},
            [&](const LinearForm &run, ValueRange) {
              LinearForm line = index.divide(run, runs);
              LinearForm place = index.digit(run, 1, runs) * width;
              const LinearForm &side = alongK ? line : place,
                               &k = alongK ? place : line;
              Origin from{origin.batch, origin.side + side, origin.k + k};
              LinearForm address = getAddress(stage, side, k);
              if (!isAsynchronous() ||
                  failed(copyAsynchronously(from, address)))
                copyThroughRegisters(from, address, width);
              return FlowBuilder::Values();
            });
}
