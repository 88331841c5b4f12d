//===- FewRows.cpp - The schedule of products with few rows ---------------===//
//
// Each weight is needed by one warp only, so it goes from global memory to a
// register and no further, and whatever the fusion does to it (dequantizing,
// say) is done there once. The activations are small, and come from the caches.
// The main loop has no barrier and no branch: lanes past the last row or column
// repeat that one, and the end of k is a step of its own.
//
// On tensor cores the weights are the left operand, 16 columns at a time, and
// the rows are the right's 8. A sum does not care in which order k comes, so
// weights that are adjacent along k are a fragment just as they were loaded,
// provided that the activations are loaded alike. Those that are adjacent along
// the columns take one `movmatrix` for each register.
//
// The warps of a block then add their sums in shared memory. If blocks share
// columns, a second kernel adds theirs. FewRowsLayout.h has an example.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Schedule/Product/FewRows.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Analysis/Combiner.h"
#include "pipeline/Analysis/Estimates.h"
#include "pipeline/Schedule/Candidates.h"
#include "pipeline/Schedule/Emit/FlowBuilder.h"
#include "pipeline/Schedule/Emit/WarpOps.h"
#include "pipeline/Schedule/Product/FewRowsLayout.h"

using namespace mlir;
using namespace raddle;

using Values = FlowBuilder::Values;
using Side = FewRowProduct::Side;

static constexpr int64_t kWarp = GpuTarget::kWarpSize;
/// A fragment has 8 groups of 4 lanes, which differ along k.
static constexpr int64_t kGroups = 8, kGroupLanes = 4, kMmaSums = 4;

namespace {

/// Some of the contraction's loops, taken as one axis.
struct Axis {
  Axis(ElementEmitter &emitter, linalg::GenericOp op, ArrayRef<unsigned> loops)
      : loops(loops) {
    Indices all = emitter.getLoopExtents(op);
    for (unsigned loop : loops) {
      extents.push_back(all[loop]);
      if (all[loop] != 1 || loop == loops.front())
        std::tie(fastest, run) = std::pair(loop, all[loop]);
    }
    size = emitter.index.product(extents);
  }

  ArrayRef<unsigned> loops;
  Indices extents;
  LinearForm size;
  /// The loop in which neighbours differ, and its extent.
  unsigned fastest = 0;
  LinearForm run = 1;
};

/// A value for each of some rows or columns, and each of some k.
using Factors = SmallVector<Values, 0>;

class FewRowsSchedule {
public:
  FewRowsSchedule(ElementEmitter &emitter, Team &team,
                  const FewRowProduct &product);

  LogicalResult run();

private:
  /// What one thread is to do.
  struct Seat {
    LinearForm batch, firstColumn, split;
    LinearForm thread, columnLane, depthLane;
    /// The rows and columns that it loads.
    Indices rows = {}, columns = {};
  };

  FewRowsProblem getProblem();
  bool beatsReduction();
  Point getPoint(const LinearForm &batch, const LinearForm &row,
                 const LinearForm &column, const LinearForm &k);
  LinearForm getColumn(const LinearForm &columnLane, int64_t j) const;
  Seat getSeat(const LinearForm &block, const LinearForm &thread);
  Factors load(const Seat &seat, const Side &side, const Indices &ks,
               bool isTail);
  Values multiplyInLanes(const Factors &weights, const Factors &activations,
                         Values sums);
  Values multiplyOnTensorCores(Factors weights, Factors activations,
                               Values sums);
  Values step(const Seat &seat, const LinearForm &number, bool isTail,
              ValueRange sums);
  Values sweep(const Seat &seat);
  LinearForm getRowStart(const LinearForm &row);
  void storeWarpSums(const Seat &seat, Values sums, Value shared);
  Value add(Value lhs, Value rhs);
  Values addParts(Value memory, const LinearForm &first,
                  const LinearForm &stride, int64_t parts);
  void finish(const LinearForm &batch, const LinearForm &row,
              const LinearForm &column, ValueRange sums);
  void emitParts(Value partials);
  void emitMerge(Value partials);

  ElementEmitter &emitter;
  OpBuilder &builder;
  Location loc;
  IndexAlgebra &index;
  Team &team;
  FlowBuilder flow;
  const FewRowProduct &product;
  linalg::GenericOp op;
  Axis batches, rows, columns, depth;
  /// What the tensor cores multiply, or null.
  Type mmaType;
  Type sumType;
  FewRowsProblem problem;
  FewRowsLayout layout = {};
  /// How many neighbours a lane loads at once, and how many it finishes.
  int64_t columnWidth = 1, depthWidth = 1, outputWidth = 1;
};

} // namespace

/// With so few rows, exact f32 keeps up with memory, so TF32 is not used.
static Type getMmaType(const FewRowProduct &product) {
  Type type = product.contraction.getTensorCoreType();
  return type && !type.isF32() ? type : nullptr;
}

FewRowsSchedule::FewRowsSchedule(ElementEmitter &emitter, Team &team,
                                 const FewRowProduct &product)
    : emitter(emitter), builder(emitter.builder), loc(emitter.loc),
      index(emitter.index), team(team), flow(builder, loc, index),
      product(product), op(product.contraction.op),
      batches(emitter, op, product.contraction.batch),
      rows(emitter, op, product.activations.loops),
      columns(emitter, op, product.weights.loops),
      depth(emitter, op, product.contraction.k), mmaType(getMmaType(product)),
      sumType(!mmaType              ? product.weights.factor.getType()
              : mmaType.isInteger() ? Type(builder.getI32Type())
                                    : builder.getF32Type()),
      problem(getProblem()) {}

FewRowsProblem FewRowsSchedule::getProblem() {
  // The bytes that are stored side by side along `axis`, for each element.
  auto probe = [&](const Side &side, const Axis &axis) {
    Traffic traffic = emitter.rehearse([&](ElementEmitter &trial) {
      trial.evaluate(
          *side.operand,
          trial.getNeighbours(emitter.getLoopExtents(op), axis.fastest));
    });
    return traffic.adjacentBytes /
           std::max(estimateCount(emitter.getExtents(side.operand->get())),
                    1.0);
  };
  auto round = [](double bytes) -> int64_t {
    return llvm::bit_floor(static_cast<uint64_t>(std::clamp(bytes, 1.0, 8.0)));
  };
  double along = probe(product.weights, depth);
  double across = probe(product.weights, columns);
  return {.alongK = along >= across,
          .packing = mmaType ? 4 / getElementBytes(mmaType) : 0,
          .weightBytes = round(std::max(along, across)),
          .activationBytes =
              getElementBytes(product.activations.operand->get().getType()),
          .sumBytes = getElementBytes(sumType),
          .rows = product.rows.value_or(FewRowProduct::kMaxRows),
          .batches = estimateCount(batches.extents),
          .columns = estimateCount(columns.extents),
          .depth = estimateCount(depth.extents),
          .hasWideIndices = index.getType().isIndex()};
}

//===----------------------------------------------------------------------===//
// The main loop
//===----------------------------------------------------------------------===//

Point FewRowsSchedule::getPoint(const LinearForm &batch, const LinearForm &row,
                                const LinearForm &column, const LinearForm &k) {
  Point point{Indices(op.getNumLoops())};
  auto place = [&](const Axis &axis, const LinearForm &position) {
    for (auto [loop, i] :
         llvm::zip_equal(axis.loops, index.delinearize(position, axis.extents)))
      point.indices[loop] = i;
  };
  place(batches, batch);
  place(rows, row);
  place(columns, column);
  place(depth, k);
  return point;
}

/// Returns a lane's `j`-th column in the block's tile.
LinearForm FewRowsSchedule::getColumn(const LinearForm &columnLane,
                                      int64_t j) const {
  return (columnLane + j / columnWidth * layout.columnLanes) * columnWidth +
         j % columnWidth;
}

FewRowsSchedule::Seat FewRowsSchedule::getSeat(const LinearForm &block,
                                               const LinearForm &thread) {
  LinearForm tiles = index.ceilDivide(columns.size, layout.getColumns());
  Indices place =
      index.delinearize(block, {batches.size, layout.splits, tiles});
  int64_t depthLanes = layout.getDepthLanes();
  Seat seat{
      place[0],
      index.rename(place[2]) * layout.getColumns(),
      place[1],
      thread,
      index.digit(thread, problem.alongK ? depthLanes : 1, layout.columnLanes),
      index.digit(thread, problem.alongK ? 1 : layout.columnLanes, depthLanes)};

  auto clamp = [&](const LinearForm &i, const LinearForm &count) {
    return index.lessThan(i, count) ? index.min(i, count - 1) : i;
  };
  for (int64_t i = 0; i < problem.rows; i += mmaType ? kGroups : 1)
    seat.rows.push_back(
        clamp(mmaType ? index.digit(thread, kGroupLanes, kGroups) + i : i,
              rows.size));

  bool isRagged = columns.size.asConstant().value_or(1) % layout.getColumns();
  for (int64_t j = 0; j < layout.laneColumns; j += columnWidth) {
    LinearForm first = seat.firstColumn + getColumn(seat.columnLane, j);
    if (isRagged)
      first = clamp(index.divide(first, columnWidth),
                    index.divide(columns.size, columnWidth)) *
              columnWidth;
    for (int64_t lane : llvm::seq(columnWidth))
      seat.columns.push_back(first + lane);
  }
  return seat;
}

/// Returns a side's elements in the seat's rows or columns, with zeros for the
/// `ks` that are past the end.
Factors FewRowsSchedule::load(const Seat &seat, const Side &side,
                              const Indices &ks, bool isTail) {
  bool isWeights = &side == &product.weights;
  const Indices &lines = isWeights ? seat.columns : seat.rows;
  Value zero = arith::ConstantOp::create(
      builder, loc,
      builder.getZeroAttr(getElementTypeOrSelf(side.operand->get())));
  Factors factors(lines.size());
  for (size_t first = 0; first < ks.size(); first += depthWidth) {
    Value isInside = isTail ? index.lessThan(ks[first], depth.size) : Value();
    Values loaded =
        flow.guard(isInside, Values(lines.size() * depthWidth, zero), [&] {
          SmallVector<Point, 0> points;
          for (const LinearForm &line : lines)
            for (const LinearForm &k : ArrayRef(ks).slice(first, depthWidth))
              points.push_back(isWeights ? getPoint(seat.batch, 0, line, k)
                                         : getPoint(seat.batch, line, 0, k));
          return Values(emitter.evaluate(*side.operand, points));
        });
    for (auto [i, line] : llvm::enumerate(factors))
      llvm::append_range(line,
                         ArrayRef(loaded).slice(i * depthWidth, depthWidth));
  }
  return factors;
}

Value FewRowsSchedule::add(Value lhs, Value rhs) {
  if (isa<FloatType>(sumType))
    return arith::AddFOp::create(builder, loc, lhs, rhs);
  return arith::AddIOp::create(builder, loc, lhs, rhs);
}

/// `sums` has each column of each row.
Values FewRowsSchedule::multiplyInLanes(const Factors &weights,
                                        const Factors &activations,
                                        Values sums) {
  auto getFactors = [&](const Side &side, const Factors &elements, int64_t k) {
    Values factors;
    for (const Values &line : elements)
      factors.push_back(
          Contraction::castElement(builder, line[k], side.factor, sumType));
    return factors;
  };
  for (int64_t k : llvm::seq(layout.laneDepth)) {
    Values right = getFactors(product.weights, weights, k);
    Value *sum = sums.begin();
    for (Value x : getFactors(product.activations, activations, k)) {
      for (Value w : right) {
        *sum = isa<FloatType>(sumType)
                   ? math::FmaOp::create(builder, loc, x, w, *sum)
                   : add(*sum, arith::MulIOp::create(builder, loc, x, w));
        ++sum;
      }
    }
  }
  return sums;
}

/// `sums` has the fragments of each 16 columns of each 8 rows.
Values FewRowsSchedule::multiplyOnTensorCores(Factors weights,
                                              Factors activations,
                                              Values sums) {
  // Fills a register from `first` and `second` alike, and moves both on.
  auto pack = [&](const Side &side, ArrayRef<Value> first,
                  ArrayRef<Value> second) {
    Values registers;
    size_t half = problem.packing / 2;
    size_t stride = problem.alongK ? problem.packing : half;
    for (size_t i = 0; i + half <= second.size(); i += stride) {
      Values elements;
      for (Value element : llvm::concat<const Value>(first.slice(i, half),
                                                     second.slice(i, half)))
        elements.push_back(
            Contraction::castElement(builder, element, side.factor, mmaType));
      registers.push_back(vector::FromElementsOp::create(
          builder, loc, VectorType::get(problem.packing, mmaType), elements));
    }
    return registers;
  };

  Factors left, right;
  for (size_t j = 0; j < weights.size(); j += problem.alongK ? 1 : 2) {
    ArrayRef<Value> line = weights[j];
    left.push_back(pack(product.weights, line,
                        problem.alongK ? line.drop_front(problem.packing / 2)
                                       : ArrayRef(weights[j + 1])));
    if (!problem.alongK)
      for (Value &matrix : left.back())
        matrix = createMatrixTranspose(builder, loc, matrix);
  }
  for (ArrayRef<Value> line : activations)
    right.push_back(pack(product.activations, line,
                         line.drop_front(problem.alongK ? problem.packing / 2
                                                        : layout.laneDepth)));

  for (size_t i = 0; i < left.front().size(); i += 2) {
    Value *sum = sums.begin();
    for (const Values &x : right)
      for (size_t j = 0; j < left.size(); j += 2, sum += kMmaSums)
        createMma(
            builder, loc, mmaType,
            {left[j][i], left[j + 1][i], left[j][i + 1], left[j + 1][i + 1]},
            {x[i], x[i + 1]}, MutableArrayRef(sum, kMmaSums));
  }
  return sums;
}

Values FewRowsSchedule::step(const Seat &seat, const LinearForm &number,
                             bool isTail, ValueRange sums) {
  auto getKs = [&](const LinearForm &lane, int64_t count) {
    int64_t run = problem.alongK ? depthWidth : count;
    Indices ks;
    for (int64_t i : llvm::seq(count))
      ks.push_back(number * layout.getSpan() +
                   (lane + i / run * layout.getDepthLanes()) * run + i % run);
    return ks;
  };
  Indices ks = getKs(seat.depthLane, layout.laneDepth);
  Factors weights = load(seat, product.weights, ks, isTail);
  // A transposition gives each lane of a group the k of two that loaded.
  if (mmaType && !problem.alongK)
    ks = getKs(index.digit(seat.thread, 1, kGroupLanes), 2 * layout.laneDepth);
  Factors activations = load(seat, product.activations, ks, isTail);
  return mmaType ? multiplyOnTensorCores(weights, activations, sums)
                 : multiplyInLanes(weights, activations, sums);
}

/// Returns the thread's sums over its warp's steps.
Values FewRowsSchedule::sweep(const Seat &seat) {
  int64_t count = mmaType ? problem.getTileRows() * layout.getColumns() / kWarp
                          : problem.rows * layout.laneColumns;
  Values sums(count, arith::ConstantOp::create(builder, loc,
                                               builder.getZeroAttr(sumType)));
  int64_t warps = layout.splits * layout.warps;
  LinearForm warp =
      seat.split * layout.warps + index.divide(seat.thread, kWarp);
  LinearForm steps = index.divide(depth.size, layout.getSpan());
  sums = flow.loop(warp, steps, warps, /*unroll=*/1, sums,
                   [&](const LinearForm &number, ValueRange current) {
                     return step(seat, number, /*isTail=*/false, current);
                   });
  LinearForm done = steps * layout.getSpan();
  if (done == depth.size)
    return sums;
  // The last warp is among those with the fewest steps.
  Value isLast = index.lessThan(warps - 2, warp);
  return flow.guard(index.both(isLast, index.lessThan(done, depth.size)), sums,
                    [&] { return step(seat, steps, /*isTail=*/true, sums); });
}

//===----------------------------------------------------------------------===//
// Adding up
//===----------------------------------------------------------------------===//

/// Returns where a row of sums is in shared memory. Gaps send the lanes of a
/// group, which have every other row, to different banks.
LinearForm FewRowsSchedule::getRowStart(const LinearForm &row) {
  LinearForm start = row * layout.getColumns();
  if (!mmaType)
    return start;
  return start + (problem.alongK ? index.divide(row, 2) * kGroups : row);
}

void FewRowsSchedule::storeWarpSums(const Seat &seat, Values sums,
                                    Value shared) {
  LinearForm top = index.divide(seat.thread, kWarp) * problem.getTileRows();
  Indices addresses;
  Value isHolder;
  if (mmaType) {
    LinearForm group = index.digit(seat.thread, kGroupLanes, kGroups);
    top += index.digit(seat.thread, 1, kGroupLanes) * 2;
    auto getFragmentColumn = [&](int64_t j) {
      if (problem.alongK)
        return getColumn(group, j);
      return getColumn(index.divide(group, 2), 2 * j) +
             index.digit(group, 1, 2) * getColumn(0, 1).getConstant();
    };
    for (int64_t row = 0; row < problem.rows; row += kGroups)
      for (int64_t j = 0; j < layout.getColumns() / kGroups; j += 2)
        for (int64_t i : llvm::seq(kMmaSums))
          addresses.push_back(getRowStart(top + row + i % 2) +
                              getFragmentColumn(j + i / 2));
  } else {
    int64_t stride = problem.alongK ? 1 : layout.columnLanes;
    for (int64_t lanes = 1; lanes < layout.getDepthLanes(); lanes *= 2)
      for (Value &sum : sums)
        sum = add(sum, createExchange(builder, loc, sum, lanes * stride));
    for (int64_t row : llvm::seq(problem.rows))
      for (int64_t j : llvm::seq(layout.laneColumns))
        addresses.push_back(getRowStart(top + row) +
                            getColumn(seat.columnLane, j));
    isHolder = index.lessThan(seat.depthLane, 1);
  }
  flow.branch(isHolder, [&] {
    createStores(builder, loc, index, shared, addresses, sums);
  });
}

/// Adds up `parts` runs of neighbours.
Values FewRowsSchedule::addParts(Value memory, const LinearForm &first,
                                 const LinearForm &stride, int64_t parts) {
  Values sums(outputWidth, arith::ConstantOp::create(
                               builder, loc, builder.getZeroAttr(sumType)));
  return flow.loop(
      0, parts, 1, /*unroll=*/16, sums,
      [&](const LinearForm &part, ValueRange current) {
        Indices addresses;
        for (int64_t lane : llvm::seq(outputWidth))
          addresses.push_back(first + index.multiply(part, stride) + lane);
        Values next = createLoads(builder, loc, index, memory, addresses);
        for (auto [value, sum] : llvm::zip_equal(next, current))
          value = add(sum, value);
        return next;
      });
}

/// Runs the rest of the fusion on the `sums` of neighbouring columns.
void FewRowsSchedule::finish(const LinearForm &batch, const LinearForm &row,
                             const LinearForm &column, ValueRange sums) {
  OpOperand &init = *op.getDpsInitOperand(0);
  SmallVector<Point, 0> points, elements;
  for (unsigned lane : llvm::seq<unsigned>(sums.size())) {
    points.emplace_back(getPoint(batch, row, column + lane, 0)).row = lane;
    elements.push_back(
        emitter.applyMap(op.getMatchingIndexingMap(&init), points.back()));
  }
  Lanes results;
  for (auto [initial, sum] :
       llvm::zip_equal(emitter.evaluate(init, points), sums))
    llvm::append_range(
        results, Combiner::match(op)->merge(
                     builder, loc, initial,
                     convertScalarToDtype(builder, loc, sum, initial.getType(),
                                          /*isUnsignedCast=*/false),
                     /*lhsIsInitial=*/true));
  emitter.provide(op.getResult(0), results);
  emitter.store(
      llvm::to_vector(llvm::seq<int64_t>(emitter.fusion.getOutputs().size())),
      elements, emitter.getExtents(op.getResult(0)));
}

/// With no `partials`, this is the only kernel.
void FewRowsSchedule::emitParts(Value partials) {
  LinearForm tiles = index.ceilDivide(columns.size, layout.getColumns());
  int64_t threads = layout.warps * kWarp;
  team.forEachTile(
      "few_rows", index.product({batches.size, layout.splits, tiles}), threads,
      [&](const LinearForm &block, const LinearForm &thread) {
        team.setResidentBlocks(getResidentWarps(problem, layout) /
                               layout.warps);
        int64_t part = getRowStart(problem.getTileRows()).getConstant();
        Value shared = team.allocateShared(sumType, layout.warps * part);
        Seat seat = getSeat(block, thread);
        storeWarpSums(seat, sweep(seat), shared);
        gpu::BarrierOp::create(builder, loc);

        int64_t runs = layout.getColumns() / outputWidth;
        auto finishRun = [&](const LinearForm &item, ValueRange) {
          Indices place = index.delinearize(item, {rows.size, runs});
          LinearForm offset = place[1] * outputWidth;
          LinearForm column = seat.firstColumn + offset;
          flow.branch(index.lessThan(column, columns.size), [&] {
            Values sums = addParts(shared, getRowStart(place[0]) + offset, part,
                                   layout.warps);
            if (!partials)
              return finish(seat.batch, place[0], column, sums);
            Indices addresses;
            for (int64_t lane : llvm::seq(outputWidth))
              addresses.push_back(index.linearize(
                  {seat.split, seat.batch, place[0], column + lane},
                  {layout.splits, batches.size, rows.size, columns.size}));
            createStores(builder, loc, index, partials, addresses, sums);
          });
          return Values();
        };
        flow.loop(thread, rows.size * runs, threads, /*unroll=*/1, {},
                  finishRun);
      });
}

void FewRowsSchedule::emitMerge(Value partials) {
  Indices runs{batches.size, rows.size,
               index.divide(columns.size, outputWidth)};
  LinearForm count = index.product(runs);
  team.forEachItem("few_rows_merge", count, [&](const LinearForm &item) {
    Indices place = index.delinearize(item, runs);
    finish(place[0], place[1], place[2] * outputWidth,
           addParts(partials, item * outputWidth, count * outputWidth,
                    layout.splits));
  });
}

//===----------------------------------------------------------------------===//
// Choosing
//===----------------------------------------------------------------------===//

/// One row is a reduction too. That schedule gives a column to each warp and
/// splits k at run time, but its vectors are as long as those of its widest
/// input, and it needs two kernels for weights that run along the columns. It
/// also reads the row again for each column, and multiplies halves one by one,
/// which tells once the columns fill the GPU.
bool FewRowsSchedule::beatsReduction() {
  constexpr int64_t kManyColumns = 2048;
  bool isStatic = depth.size.asConstant() && columns.size.asConstant();
  return problem.rows > 1 ||
         (isStatic && problem.columns >= kWarp &&
          (!problem.alongK ||
           problem.weightBytes <
               std::max<int64_t>(problem.activationBytes, 2) ||
           (problem.weightBytes == 2 && problem.columns >= kManyColumns)));
}

LogicalResult FewRowsSchedule::run() {
  if (problem.batches * problem.columns * problem.depth == 0)
    return failure();
  bool isBetter = beatsReduction();
  if (!choose(emitter.fusion, "few_rows", std::array{isBetter, !isBetter},
              [](bool use) { return Parameters{{"use", use}}; }))
    return failure();
  layout = choose(emitter.fusion, "few_rows_layout",
                  getLayouts(problem, GpuTarget::of(emitter.fusion)),
                  [](const FewRowsLayout &layout) {
                    return Parameters{{"columns", layout.getColumns()},
                                      {"warps", layout.warps},
                                      {"splits", layout.splits}};
                  });

  auto getVector = [](int64_t bytes) {
    return GpuTarget::kVectorBytes / bytes;
  };
  if (problem.alongK) {
    depthWidth = index.requireWidth(
        depth.run, std::min(layout.laneDepth, getVector(problem.weightBytes)));
  } else {
    columnWidth = index.requireWidth(
        columns.run,
        std::min(layout.laneColumns, getVector(problem.weightBytes)));
    // Vectors of activations are not worth turning away a call with an odd k.
    depthWidth = layout.laneDepth;
    while (!index.isKnownMultiple(depth.run, depthWidth))
      depthWidth /= 2;
  }
  if (product.weights.operand == product.contraction.rhs)
    while (outputWidth < 4 &&
           index.isKnownMultiple(columns.run, 2 * outputWidth))
      outputWidth *= 2;
  if (layout.splits == 1) {
    emitParts(nullptr);
    return success();
  }

  LinearForm count =
      index.product({layout.splits, batches.size, rows.size, columns.size});
  Value partials = createScratch(builder, loc, index, sumType, count);
  emitParts(partials);
  emitMerge(partials);
  memref::DeallocOp::create(builder, loc, partials);
  return success();
}

LogicalResult raddle::scheduleFewRows(ElementEmitter &emitter, Team &team,
                                      const FewRowProduct &product) {
  return FewRowsSchedule(emitter, team, product).run();
}
