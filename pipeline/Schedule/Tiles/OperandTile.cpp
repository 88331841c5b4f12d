//===- OperandTile.cpp - A product's operand in shared memory -------------===//

#include "pipeline/Schedule/Tiles/OperandTile.h"

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/NVGPU/IR/NVGPUDialect.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/Emit/FlowBuilder.h"

#include <numeric>

using namespace mlir;
using namespace raddle;

/// The chunks that cover all banks, and the least that `cp.async` moves.
static constexpr int64_t kChunksInBanks = 8;
static constexpr int64_t kMinCopyBytes = 4;

//===----------------------------------------------------------------------===//
// TileLayout
//===----------------------------------------------------------------------===//

int64_t TileLayout::getChunk() const {
  return GpuTarget::kVectorBytes / elementBytes;
}

int64_t TileLayout::getPanelLength() const {
  return std::gcd(length, kChunksInBanks * getChunk());
}

LinearForm TileLayout::getPlainAddress(IndexAlgebra &index,
                                       const LinearForm &tile,
                                       const LinearForm &line,
                                       const LinearForm &place) const {
  int64_t width = getPanelLength();
  LinearForm panel = width == length ? 0 : index.divide(place, width);
  return tile * (lines * length) + (panel * (lines - 1) + line) * width + place;
}

LinearForm TileLayout::getAddress(IndexAlgebra &index, const LinearForm &tile,
                                  const LinearForm &line,
                                  const LinearForm &place) const {
  int64_t period = getPanelLength() / getChunk();
  LinearForm phase = index.digit(line, kChunksInBanks / period, period);
  LinearForm chunk = index.digit(place, getChunk(), period);
  LinearForm permuted = index.exclusiveOr(chunk, phase, period);
  return getPlainAddress(index, tile, line, place) +
         (permuted - chunk) * getChunk();
}

//===----------------------------------------------------------------------===//
// How an operand can be copied
//===----------------------------------------------------------------------===//

OperandTile::OperandTile(ElementEmitter &emitter, Matrix viewed,
                         bool needsAlongK, Type stored, Converter convert)
    : emitter(emitter), matrix(std::move(viewed)),
      type(stored ? stored : getElementTypeOrSelf(matrix.operand->get())),
      convert(std::move(convert)),
      layout{.elementBytes = getElementBytes(type)} {
  auto getAdjacentBytes = [&](ArrayRef<unsigned> loops) {
    return emitter
        .rehearse([&](ElementEmitter &trial) {
          trial.evaluate(
              *matrix.operand,
              trial.getNeighbours(trial.getLoopExtents(matrix.getOp()),
                                  loops.back()));
        })
        .adjacentBytes;
  };
  double bytesAlongK = getAdjacentBytes(matrix.k);
  double bytesAlongSide = getAdjacentBytes(matrix.side);
  alongK = needsAlongK || bytesAlongK > bytesAlongSide;
  isTransposed = alongK && bytesAlongSide > bytesAlongK;
  if (!isVerbatim())
    return;
  emitter.rehearse([&](ElementEmitter &trial) {
    onlyMoved =
        trial.locate(*matrix.operand, matrix.getPoint(trial, {})).has_value();
  });
  copyWidth = findCopyWidth();
}

void OperandTile::setShape(int64_t side, int64_t k) {
  layout.lines = alongK ? side : k;
  layout.length = alongK ? k : side;
}

/// Returns the points of `count` successive elements of a line.
SmallVector<Point, 0> OperandTile::getPoints(ElementEmitter &at, Origin origin,
                                             int64_t count) const {
  SmallVector<Point, 0> points(count);
  for (Point &point : points) {
    point = matrix.getPoint(at, origin);
    (alongK ? origin.k : origin.side) += 1;
  }
  return points;
}

/// Whether every run of `width` elements is stored aligned and in one piece,
/// and is wholly inside or outside the operand and its padding.
bool OperandTile::hasRuns(ElementEmitter &at, int64_t width) const {
  LinearForm along = at.getUnknown() * width, across = at.getUnknown();
  Origin origin{at.getUnknown(), alongK ? across : along,
                alongK ? along : across};
  std::optional<ElementEmitter::Place> first;
  for (auto [i, point] : llvm::enumerate(getPoints(at, origin, width))) {
    std::optional<ElementEmitter::Place> place =
        at.locate(*matrix.operand, point);
    if (!first)
      first = place;
    if (!place || place->address - first->address != static_cast<int64_t>(i) ||
        place->isStored != first->isStored)
      return false;
  }
  return at.index.requireMultiple(
             matrix.getSize(at, alongK ? matrix.k : matrix.side), width) &&
         at.index.requireMultiple(first->address, width);
}

int64_t OperandTile::findCopyWidth() {
  int64_t least = llvm::divideCeil(kMinCopyBytes, layout.elementBytes);
  for (int64_t width = getChunk(); width >= least; width /= 2) {
    bool fits = false;
    emitter.rehearse(
        [&](ElementEmitter &trial) { fits = hasRuns(trial, width); });
    // The second time, the assumptions that it takes are kept.
    if (fits && hasRuns(emitter, width))
      return width;
  }
  return 0;
}

//===----------------------------------------------------------------------===//
// Copies
//===----------------------------------------------------------------------===//

LinearForm OperandTile::getAddress(const LinearForm &stage,
                                   const LinearForm &side,
                                   const LinearForm &k) const {
  return layout.getAddress(emitter.index, stage, alongK ? side : k,
                           alongK ? k : side);
}

OperandTile::Run OperandTile::getRun(const Origin &origin,
                                     const LinearForm &stage,
                                     const LinearForm &line,
                                     const LinearForm &place) const {
  const LinearForm &side = alongK ? line : place, &k = alongK ? place : line;
  return {{origin.batch, origin.side + side, origin.k + k},
          getAddress(stage, side, k)};
}

Value OperandTile::isInside(const Origin &origin) {
  IndexAlgebra &index = emitter.index;
  auto isBelow = [&](const LinearForm &i, ArrayRef<unsigned> loops,
                     int64_t tile) {
    LinearForm extent = matrix.getSize(emitter, loops);
    bool isRagged = !extent.asConstant() || extent.getConstant() % tile != 0;
    return isRagged ? index.lessThan(i, extent) : Value();
  };
  Value inSide =
      isBelow(origin.side, matrix.side, alongK ? layout.lines : layout.length);
  return index.both(inSide, isBelow(origin.k, matrix.k,
                                    alongK ? layout.length : layout.lines));
}

void OperandTile::copyAsynchronously(const Run &run) {
  OpBuilder &builder = emitter.builder;
  IndexAlgebra &index = emitter.index;

  Point point = matrix.getPoint(emitter, run.from);
  ElementEmitter::Place place = *emitter.locate(*matrix.operand, point);
  if (place.isStored) {
    // As a remainder, the part of a test for padding that no step changes stays
    // out of the loop.
    for (auto [i, extent] :
         llvm::zip_equal(point.indices, emitter.getLoopExtents(matrix.getOp())))
      if (i.getTerms().size() > 1 && extent.asConstant() > 0)
        i = index.digit(index.rename(i), 1, extent.getConstant());
    place.isStored = emitter.locate(*matrix.operand, point)->isStored;
  }
  Value count;
  if (Value isStored = index.both(isInside(run.from), place.isStored)) {
    Value all = index.toIndex(copyWidth);
    count = arith::SelectOp::create(builder, emitter.loc, isStored, all,
                                    index.toIndex(0));
  }
  Value target = index.toIndex(run.address);
  nvgpu::DeviceAsyncCopyOp::create(
      builder, emitter.loc, builder.getType<nvgpu::DeviceAsyncTokenType>(),
      memory, target, place.flat, index.toIndex(place.address),
      builder.getIndexAttr(copyWidth), count,
      /*bypassL1=*/isCopiedInChunks() ? builder.getUnitAttr() : nullptr);
}

/// For an operand that is only moved. This becomes a predicated load, whose
/// result nothing waits for before it is stored.
Value OperandTile::loadElement(const Origin &from) {
  OpBuilder &builder = emitter.builder;
  IndexAlgebra &index = emitter.index;
  ElementEmitter::Place place =
      *emitter.locate(*matrix.operand, matrix.getPoint(emitter, from));
  Value zero = arith::ConstantOp::create(builder, emitter.loc,
                                         builder.getZeroAttr(type));
  // Outside the branch, where the neighbours can share most of it.
  index.toIndex(place.address);
  return FlowBuilder(builder, emitter.loc, index)
      .guard(index.both(isInside(from), place.isStored), zero,
             [&] {
               return createLoads(builder, emitter.loc, index, place.flat,
                                  place.address);
             })
      .front();
}

/// Returns a run that is wholly inside or outside the operand. One outside
/// reads the first elements instead of branching, so that all loads can be in
/// flight.
Lanes OperandTile::evaluateRun(const Origin &from, int64_t width) {
  OpBuilder &builder = emitter.builder;
  IndexAlgebra &index = emitter.index;
  Value inside = isInside(from);
  auto orZero = [&](Value value) -> Value {
    Value zero = arith::ConstantOp::create(
        builder, emitter.loc, builder.getZeroAttr(value.getType()));
    return arith::SelectOp::create(builder, emitter.loc, inside, value, zero);
  };
  Origin read = from;
  if (inside) {
    LinearForm &along = alongK ? read.k : read.side,
               &across = alongK ? read.side : read.k;
    along = index.declare(orZero(index.materialize(along)), {},
                          /*multipleOf=*/width);
    across = index.declare(orZero(index.materialize(across)));
  }
  Lanes values =
      emitter.evaluate(*matrix.operand, getPoints(emitter, read, width));
  for (Value &value : values) {
    if (!isVerbatim())
      value = convert(value);
    if (inside)
      value = orZero(value);
  }
  return values;
}

OperandTile::Fetched OperandTile::fetch(const Origin &origin,
                                        const LinearForm &stage,
                                        const LinearForm &thread,
                                        int64_t threads) {
  IndexAlgebra &index = emitter.index;
  // An operand that is only moved gets here because it has no aligned vectors.
  int64_t piece = 1;
  if (!onlyMoved && !isTransposed)
    piece = index.requireWidth(
        matrix.getExtents(emitter, alongK ? matrix.k : matrix.side).back(),
        getChunk());
  int64_t width = std::max<int64_t>(
      piece, llvm::divideCeil(kMinCopyBytes, layout.elementBytes));
  // Adjacent threads then have successive lines, whose banks differ by chunks.
  if (isTransposed)
    width = getChunk();
  int64_t runs = layout.length / width;

  Fetched fetched;
  // If the threads do not divide the runs, some are done twice.
  for (int64_t first = 0; first < layout.lines * runs; first += threads) {
    LinearForm number = thread + first;
    Run run = getRun(
        origin, stage,
        index.digit(number, isTransposed ? 1 : runs, layout.lines),
        index.digit(number, isTransposed ? layout.lines : 1, runs) * width);
    for (int64_t i = 0; i < width; i += piece) {
      llvm::append_range(fetched.values, onlyMoved
                                             ? Lanes{loadElement(run.from)}
                                             : evaluateRun(run.from, piece));
      (alongK ? run.from.k : run.from.side) += piece;
    }
    for (int64_t i : llvm::seq(width))
      fetched.addresses.push_back(run.address + i);
  }
  return fetched;
}

void OperandTile::put(const Fetched &fetched) {
  createStores(emitter.builder, emitter.loc, emitter.index, memory,
               fetched.addresses, fetched.values);
}

void OperandTile::copy(const Origin &origin, const LinearForm &stage,
                       const LinearForm &thread, int64_t threads) {
  if (!isAsynchronous())
    return put(fetch(origin, stage, thread, threads));
  IndexAlgebra &index = emitter.index;
  int64_t runs = layout.length / copyWidth;
  FlowBuilder(emitter.builder, emitter.loc, index)
      .loop(thread, layout.lines * runs, threads, /*unroll=*/32, {},
            [&](const LinearForm &number, ValueRange) {
              copyAsynchronously(
                  getRun(origin, stage, index.divide(number, runs),
                         index.digit(number, 1, runs) * copyWidth));
              return FlowBuilder::Values();
            });
}
