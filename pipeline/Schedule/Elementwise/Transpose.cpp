//===- Transpose.cpp - Pointwise fusions that change the order ------------===//
//
// The outputs are taken as a matrix whose rows end at the axis along which the
// inputs are adjacent. So a column is read at once, and a row written at once.
//
// Where both can be vectors, a thread takes a square of them, which it reads by
// one side and writes by the other. A warp takes 4 x 8 squares, so that both
// cover whole sectors, and no shared memory is needed.
//
// Otherwise a block takes a tile of 32 x 32 single elements. Its warps read the
// columns into shared memory, and write the rows from there. Columns lie an odd
// number of words apart, so that neither meets a bank twice.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Schedule/Elementwise/Transpose.h"

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Analysis/Estimates.h"
#include "pipeline/Schedule/Emit/Steps.h"

using namespace mlir;
using namespace raddle;

static constexpr int64_t kWarp = GpuTarget::kWarpSize;
/// An axis shorter than this would leave most of a tile empty.
static constexpr int64_t kMinSide = 8;

static const Indices &getShape(ElementEmitter &emitter) {
  return emitter.getExtents(emitter.fusion.getYielded().front());
}

Traffic raddle::probeOutputs(ElementEmitter &emitter, size_t axis) {
  return emitter.rehearse([&](ElementEmitter &trial) {
    trial.storeAll(trial.getNeighbours(getShape(trial), axis));
  });
}

namespace {

/// The outputs as a matrix, whose rows end at `readAxis`.
struct Matrix {
  Matrix(ElementEmitter &emitter, size_t readAxis)
      : index(emitter.index),
        outer(ArrayRef(getShape(emitter)).take_front(readAxis + 1)),
        inner(ArrayRef(getShape(emitter)).drop_front(readAxis + 1)),
        rows(index.product(outer)), columns(index.product(inner)) {}

  Point getPoint(const LinearForm &row, const LinearForm &column) const {
    Point point{index.delinearize(row, outer)};
    point.indices.append(index.delinearize(column, inner));
    return point;
  }
  SmallVector<Point, 0> getSquare(const LinearForm &row,
                                  const LinearForm &column, int64_t height,
                                  int64_t width) const {
    SmallVector<Point, 0> points;
    for (int64_t i : llvm::seq(height * width))
      points.push_back(getPoint(row + i / width, column + i % width));
    return points;
  }
  Value contains(const LinearForm &row, const LinearForm &column) const {
    Value hasRow = index.lessThan(row, rows);
    return index.both(hasRow, index.lessThan(column, columns));
  }

  IndexAlgebra &index;
  Indices outer, inner;
  LinearForm rows, columns;
};

} // namespace

static void emitSquares(ElementEmitter &emitter, Team &team, size_t readAxis,
                        int64_t height, int64_t width) {
  IndexAlgebra &index = emitter.index;
  FlowBuilder flow(emitter.builder, emitter.loc, index);
  Matrix matrix(emitter, readAxis);
  int64_t down = matrix.outer.back() == height ? 1 : height < width ? 8 : 4;
  int64_t across = kWarp / down;
  Indices warps{index.ceilDivide(matrix.rows, down * height),
                index.ceilDivide(matrix.columns, across * width)};

  team.forEachItem(
      "transpose", index.product(warps) * kWarp, [&](const LinearForm &item) {
        Indices warp = index.delinearize(index.divide(item, kWarp), warps);
        LinearForm row =
            (warp[0] * down + index.digit(item, across, down)) * height;
        LinearForm column =
            (warp[1] * across + index.digit(item, 1, across)) * width;
        flow.branch(matrix.contains(row, column), [&] {
          emitter.storeAll(matrix.getSquare(row, column, height, width));
        });
      });
}

/// Returns the tensors that should pass through shared memory: the outputs if
/// all that is large is read by columns, and else the inputs that are.
static SmallVector<Value> findStaged(FusionOp fusion, const Traffic &byRows,
                                     const Traffic &byColumns) {
  if (llvm::none_of(llvm::make_second_range(byRows.inputs),
                    [](const Traffic::Input &use) {
                      return use.isLarge && use.isAdjacent;
                    }))
    return SetVector<Value>(llvm::from_range, fusion.getYielded()).takeVector();

  SmallVector<Value> staged;
  for (const auto &[input, use] : byColumns.inputs)
    if (use.isAdjacent && use.loads == 1 && !use.isNested &&
        byRows.inputs.lookup(input).isScattered)
      staged.push_back(input);
  return staged;
}

static void emitTiles(ElementEmitter &emitter, Team &team, size_t readAxis,
                      ArrayRef<Value> staged) {
  OpBuilder &builder = emitter.builder;
  IndexAlgebra &index = emitter.index;
  Location loc = emitter.loc;
  Matrix matrix(emitter, readAxis);
  Indices tiles{index.ceilDivide(matrix.rows, kWarp),
                index.ceilDivide(matrix.columns, kWarp)};
  int64_t warps = getElementBytes(staged.front().getType()) < 4 ? 2 : 4;
  auto getPitch = [](Value tensor) {
    return kWarp + std::max<int64_t>(4 / getElementBytes(tensor.getType()), 1);
  };

  auto body = [&](const LinearForm &block, const LinearForm &thread) {
    Indices tile = index.delinearize(block, tiles);
    LinearForm lane = index.digit(thread, 1, kWarp);
    LinearForm warp = index.divide(thread, kWarp);
    auto getLine = [&](int64_t step) { return warp + step * warps; };
    auto addStep = [&](Steps &steps, const LinearForm &i, const LinearForm &j) {
      LinearForm row = tile[0] * kWarp + i, column = tile[1] * kWarp + j;
      Value condition = matrix.contains(row, column);
      steps.add(condition, matrix.getPoint(row, column));
    };
    SmallVector<Value> memories =
        llvm::map_to_vector(staged, [&](Value tensor) {
          return team.allocateShared(getElementTypeOrSelf(tensor),
                                     kWarp * getPitch(tensor));
        });

    Steps columns(emitter), rows(emitter);
    for (int64_t step : llvm::seq(kWarp / warps))
      addStep(columns, lane, getLine(step));
    columns.run({}, [&](size_t step, ArrayRef<Point> point, ValueRange) {
      // Which element of an input a point needs shows when it is computed.
      emitter.getElements().clear();
      DenseMap<Value, Value> elements;
      for (Value output : emitter.fusion.getYielded()) {
        Point own{index.reshape(point.front().indices, getShape(emitter),
                                emitter.getExtents(output))};
        elements[output] = emitter.evaluate(output, own).front();
      }
      for (const auto &[input, use] : emitter.getTraffic().inputs)
        elements.try_emplace(input, use.last);
      for (auto [tensor, memory] : llvm::zip_equal(staged, memories))
        createStores(builder, loc, index, memory,
                     getLine(step) * getPitch(tensor) + lane,
                     elements.at(tensor));
      return Steps::Values();
    });
    gpu::BarrierOp::create(builder, loc);

    emitter.getElements().clear();
    for (int64_t step : llvm::seq(kWarp / warps))
      addStep(rows, getLine(step), lane);
    rows.run({}, [&](size_t step, ArrayRef<Point> point, ValueRange) {
      for (auto [tensor, memory] : llvm::zip_equal(staged, memories))
        emitter.provide(tensor,
                        createLoads(builder, loc, index, memory,
                                    lane * getPitch(tensor) + getLine(step)));
      emitter.storeAll(point);
      return Steps::Values();
    });
  };
  team.forEachTile("transpose_tiles", index.product(tiles), warps * kWarp,
                   body);
}

/// Returns true if a square of this size is all vectors.
static bool fitsSquares(ElementEmitter &emitter, size_t readAxis,
                        int64_t height, int64_t width) {
  Traffic traffic = emitter.rehearse([&](ElementEmitter &trial) {
    LinearForm row = trial.getUnknown() * height;
    trial.storeAll(
        Matrix(trial, readAxis)
            .getSquare(row, trial.getUnknown() * width, height, width));
  });
  return traffic.singleBytes == 0;
}

LogicalResult raddle::scheduleTranspose(ElementEmitter &emitter, Team &team,
                                        const Traffic &along, int64_t width) {
  /// More would not leave room for a few blocks on a multiprocessor.
  constexpr size_t kMaxStaged = 4;
  IndexAlgebra &index = emitter.index;
  const Indices &shape = getShape(emitter);
  if (estimateCount(shape.back()) < kMinSide)
    return failure();

  for (size_t axis : llvm::reverse(llvm::seq(shape.size() - 1))) {
    Traffic down = shape[axis] == 1 ? Traffic() : probeOutputs(emitter, axis);
    if (down.adjacentBytes < along.scatteredBytes / 2 || down.vectorWidth == 0)
      continue;

    // A thread takes all of a short axis, such as the colours of its pixels.
    bool isShort = estimateCount(shape[axis]) < kMinSide;
    int64_t tallest = std::min<int64_t>(down.vectorWidth, 8);
    int64_t height = isShort ? shape[axis].getConstant()
                             : index.requireWidth(shape[axis], tallest);
    int64_t widest = std::min<int64_t>(
        width, llvm::bit_floor<uint64_t>(kWarp / std::max<int64_t>(height, 1)));
    int64_t wide = index.requireWidth(shape.back(), widest);
    SmallVector<Value> staged = findStaged(emitter.fusion, along, down);
    if (isShort || staged.empty() || staged.size() > kMaxStaged ||
        (2 * height >= tallest && 2 * wide >= widest &&
         fitsSquares(emitter, axis, height, wide)))
      emitSquares(emitter, team, axis, height, wide);
    else
      emitTiles(emitter, team, axis, staged);
    return success();
  }
  return failure();
}
