//===- FewRowsLoop.cpp - The main loop of a few-row product ---------------===//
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
//===----------------------------------------------------------------------===//

#include "pipeline/Schedule/Product/FewRowsLoop.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Schedule/Emit/FlowBuilder.h"
#include "pipeline/Schedule/Emit/WarpOps.h"

using namespace mlir;
using namespace raddle;

using Values = FlowBuilder::Values;
using Side = FewRowProduct::Side;

static constexpr int64_t kWarp = GpuTarget::kWarpSize;
static constexpr int64_t kGroups = FewRowsPlan::kGroups,
                         kGroupLanes = FewRowsPlan::kGroupLanes;
/// The sums that a lane has of one fragment.
static constexpr int64_t kMmaSums = 4;

namespace {

/// A value for each of some rows or columns, and each of some k.
using Factors = SmallVector<Values, 0>;

class FewRowsLoop {
public:
  explicit FewRowsLoop(const FewRowsPlan &plan)
      : plan(plan), product(plan.product), problem(plan.problem),
        layout(plan.layout), emitter(plan.emitter), builder(emitter.builder),
        loc(emitter.loc), index(emitter.index), flow(builder, loc, index) {}

  FewRowsTile emit(const LinearForm &block, const LinearForm &thread,
                   Value shared) {
    Seat seat = getSeat(block, thread);
    storeWarpSums(seat, sweep(seat), shared);
    return {seat.batch, seat.firstColumn, seat.split};
  }

private:
  /// What one thread is to do.
  struct Seat {
    LinearForm batch, firstColumn, split;
    LinearForm thread, columnLane, depthLane;
    /// The rows and columns that it loads.
    Indices rows = {}, columns = {};
  };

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
  void storeWarpSums(const Seat &seat, Values sums, Value shared);

  const FewRowsPlan &plan;
  const FewRowProduct &product;
  const FewRowsProblem &problem;
  const FewRowsLayout &layout;
  ElementEmitter &emitter;
  OpBuilder &builder;
  Location loc;
  IndexAlgebra &index;
  FlowBuilder flow;
};

} // namespace

/// Returns a lane's `j`-th column in the block's tile.
LinearForm FewRowsLoop::getColumn(const LinearForm &columnLane,
                                  int64_t j) const {
  return (columnLane + j / plan.columnWidth * layout.columnLanes) *
             plan.columnWidth +
         j % plan.columnWidth;
}

FewRowsLoop::Seat FewRowsLoop::getSeat(const LinearForm &block,
                                       const LinearForm &thread) {
  LinearForm tiles = index.ceilDivide(plan.columns.size, layout.getColumns());
  Indices place =
      index.delinearize(block, {plan.batches.size, layout.splits, tiles});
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
  for (int64_t i = 0; i < problem.rows; i += plan.mmaType ? kGroups : 1)
    seat.rows.push_back(
        clamp(plan.mmaType ? index.digit(thread, kGroupLanes, kGroups) + i : i,
              plan.rows.size));

  bool isRagged =
      plan.columns.size.asConstant().value_or(1) % layout.getColumns();
  for (int64_t j = 0; j < layout.laneColumns; j += plan.columnWidth) {
    LinearForm first = seat.firstColumn + getColumn(seat.columnLane, j);
    if (isRagged)
      first = clamp(index.divide(first, plan.columnWidth),
                    index.divide(plan.columns.size, plan.columnWidth)) *
              plan.columnWidth;
    for (int64_t lane : llvm::seq(plan.columnWidth))
      seat.columns.push_back(first + lane);
  }
  return seat;
}

/// Returns a side's elements in the seat's rows or columns, with zeros for the
/// `ks` that are past the end.
Factors FewRowsLoop::load(const Seat &seat, const Side &side, const Indices &ks,
                          bool isTail) {
  bool isWeights = &side == &product.weights;
  const Indices &lines = isWeights ? seat.columns : seat.rows;
  Value zero = arith::ConstantOp::create(
      builder, loc,
      builder.getZeroAttr(getElementTypeOrSelf(side.operand->get())));
  Factors factors(lines.size());
  for (size_t first = 0; first < ks.size(); first += plan.depthWidth) {
    Value isInside =
        isTail ? index.lessThan(ks[first], plan.depth.size) : Value();
    Values loaded =
        flow.guard(isInside, Values(lines.size() * plan.depthWidth, zero), [&] {
          SmallVector<Point, 0> points;
          for (const LinearForm &line : lines)
            for (const LinearForm &k :
                 ArrayRef(ks).slice(first, plan.depthWidth))
              points.push_back(isWeights
                                   ? plan.getPoint(seat.batch, 0, line, k)
                                   : plan.getPoint(seat.batch, line, 0, k));
          return Values(emitter.evaluate(*side.operand, points));
        });
    for (auto [i, line] : llvm::enumerate(factors))
      llvm::append_range(
          line, ArrayRef(loaded).slice(i * plan.depthWidth, plan.depthWidth));
  }
  return factors;
}

/// `sums` has each column of each row.
Values FewRowsLoop::multiplyInLanes(const Factors &weights,
                                    const Factors &activations, Values sums) {
  auto getFactors = [&](const Side &side, const Factors &elements, int64_t k) {
    Values factors;
    for (const Values &line : elements)
      factors.push_back(Contraction::castElement(builder, line[k], side.factor,
                                                 plan.sumType));
    return factors;
  };
  for (int64_t k : llvm::seq(layout.laneDepth)) {
    Values right = getFactors(product.weights, weights, k);
    Value *sum = sums.begin();
    for (Value x : getFactors(product.activations, activations, k)) {
      for (Value w : right) {
        *sum = isa<FloatType>(plan.sumType)
                   ? math::FmaOp::create(builder, loc, x, w, *sum)
                   : plan.add(*sum, arith::MulIOp::create(builder, loc, x, w));
        ++sum;
      }
    }
  }
  return sums;
}

/// `sums` has the fragments of each 16 columns of each 8 rows.
Values FewRowsLoop::multiplyOnTensorCores(Factors weights, Factors activations,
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
        elements.push_back(Contraction::castElement(builder, element,
                                                    side.factor, plan.mmaType));
      registers.push_back(vector::FromElementsOp::create(
          builder, loc, VectorType::get(problem.packing, plan.mmaType),
          elements));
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
            builder, loc, plan.mmaType,
            {left[j][i], left[j + 1][i], left[j][i + 1], left[j + 1][i + 1]},
            {x[i], x[i + 1]}, MutableArrayRef(sum, kMmaSums));
  }
  return sums;
}

Values FewRowsLoop::step(const Seat &seat, const LinearForm &number,
                         bool isTail, ValueRange sums) {
  auto getKs = [&](const LinearForm &lane, int64_t count) {
    int64_t run = problem.alongK ? plan.depthWidth : count;
    Indices ks;
    for (int64_t i : llvm::seq(count))
      ks.push_back(number * layout.getSpan() +
                   (lane + i / run * layout.getDepthLanes()) * run + i % run);
    return ks;
  };
  Indices ks = getKs(seat.depthLane, layout.laneDepth);
  Factors weights = load(seat, product.weights, ks, isTail);
  // A transposition gives each lane of a group the k of two that loaded.
  if (plan.mmaType && !problem.alongK)
    ks = getKs(index.digit(seat.thread, 1, kGroupLanes), 2 * layout.laneDepth);
  Factors activations = load(seat, product.activations, ks, isTail);
  return plan.mmaType ? multiplyOnTensorCores(weights, activations, sums)
                      : multiplyInLanes(weights, activations, sums);
}

/// Returns the thread's sums over its warp's steps.
Values FewRowsLoop::sweep(const Seat &seat) {
  int64_t count = plan.mmaType
                      ? problem.getTileRows() * layout.getColumns() / kWarp
                      : problem.rows * layout.laneColumns;
  Values sums(count, arith::ConstantOp::create(
                         builder, loc, builder.getZeroAttr(plan.sumType)));
  int64_t warps = layout.splits * layout.warps;
  LinearForm warp =
      seat.split * layout.warps + index.divide(seat.thread, kWarp);
  LinearForm steps = index.divide(plan.depth.size, layout.getSpan());
  sums = flow.loop(warp, steps, warps, /*unroll=*/1, sums,
                   [&](const LinearForm &number, ValueRange current) {
                     return step(seat, number, /*isTail=*/false, current);
                   });
  LinearForm done = steps * layout.getSpan();
  if (done == plan.depth.size)
    return sums;
  // The last warp is among those with the fewest steps.
  Value isLast = index.lessThan(warps - 2, warp);
  return flow.guard(index.both(isLast, index.lessThan(done, plan.depth.size)),
                    sums,
                    [&] { return step(seat, steps, /*isTail=*/true, sums); });
}

void FewRowsLoop::storeWarpSums(const Seat &seat, Values sums, Value shared) {
  LinearForm top = index.divide(seat.thread, kWarp) * problem.getTileRows();
  Indices addresses;
  Value isHolder;
  if (plan.mmaType) {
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
          addresses.push_back(plan.getRowStart(top + row + i % 2) +
                              getFragmentColumn(j + i / 2));
  } else {
    int64_t stride = problem.alongK ? 1 : layout.columnLanes;
    for (int64_t lanes = 1; lanes < layout.getDepthLanes(); lanes *= 2)
      for (Value &sum : sums)
        sum = plan.add(sum, createExchange(builder, loc, sum, lanes * stride));
    for (int64_t row : llvm::seq(problem.rows))
      for (int64_t j : llvm::seq(layout.laneColumns))
        addresses.push_back(plan.getRowStart(top + row) +
                            getColumn(seat.columnLane, j));
    isHolder = index.lessThan(seat.depthLane, 1);
  }
  flow.branch(isHolder, [&] {
    createStores(builder, loc, index, shared, addresses, sums);
  });
}

FewRowsTile raddle::emitFewRowsLoop(const FewRowsPlan &plan,
                                    const LinearForm &block,
                                    const LinearForm &thread, Value shared) {
  return FewRowsLoop(plan).emit(block, thread, shared);
}
