//===- Scan.cpp - The schedule of fusions with a scan ---------------------===//
//
// If the accumulators can be reordered, threads share a row, a stretch at a
// time. Each reduces its own vectors; shuffles, and shared memory between
// warps, tell it what precedes each; and from there it runs the payload again,
// on elements that are still in registers. For 2 warps, with 2 vectors each:
//
//   stretch:  | warp 0: lanes 0..31, lanes 0..31 | warp 1: ... | next stretch
//
// Few long rows are split between blocks. A first kernel then reduces each
// part, so that the second can start anywhere. The order is fixed, so equal
// inputs give equal bits.
//
// Otherwise a thread has whole rows, and runs the payload in order.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Schedule/Reduction/Scan.h"

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "pipeline/Analysis/Scan.h"
#include "pipeline/Schedule/Emit/WarpOps.h"
#include "pipeline/Schedule/Reduction/Partials.h"

using namespace mlir;
using namespace raddle;

using Values = FlowBuilder::Values;

static constexpr int64_t kWarp = GpuTarget::kWarpSize;
/// The vectors that a thread has of a stretch.
static constexpr int64_t kSteps = 4;
/// A longer row is worth more than a warp.
static constexpr int64_t kWarpRow = 2048;
/// With as many, a thread for each keeps memory busy enough.
static constexpr int64_t kManyColumns = 1024;

namespace {

class ScanSchedule {
public:
  ScanSchedule(ElementEmitter &emitter, Team &team, linalg::GenericOp scan);

  void run();

private:
  /// What precedes a lane or a warp, and what all have together.
  struct Sums {
    Values before, all;
  };

  Values scanPoints(ArrayRef<Point> points, ValueRange state);
  void storeTotals(Seat &seat, ValueRange state);
  Values select(Value condition, ValueRange whenTrue, ValueRange whenFalse);
  Sums scanLanes(const LinearForm &lane, int64_t lanes, ValueRange own);
  Sums scanWarps(const Seat &seat, ValueRange own);
  Values scanStretch(const Seat &seat, Steps &steps, ValueRange carried);
  Values forEachStretch(const Seat &seat, ValueRange state,
                        function_ref<Values(Steps &, ValueRange)> body);
  void emitInOrder(const RowLayout &layout);
  void emitShared(const RowLayout &layout);
  void emit(const RowProblem &problem);

  ElementEmitter &emitter;
  OpBuilder &builder;
  Location loc;
  IndexAlgebra &index;
  Team &team;
  FlowBuilder flow;
  linalg::GenericOp scan;
  OwningOpRef<linalg::GenericOp> totals;
  RowSpace space;
  Phase phase;
  SmallVector<int64_t> reduced, unreduced;
};

} // namespace

ScanSchedule::ScanSchedule(ElementEmitter &emitter, Team &team,
                           linalg::GenericOp scan)
    : emitter(emitter), builder(emitter.builder), loc(emitter.loc),
      index(emitter.index), team(team), flow(builder, loc, index), scan(scan),
      totals(createTotals(scan)), space(emitter, *totals), phase(emitter) {
  totals.get()->remove();
  phase.add(*totals);
  unreduced.assign(emitter.fusion.getUnreduced().value_or(ArrayRef<int64_t>()));
  for (int64_t output : llvm::seq<int64_t>(emitter.fusion.getOutputs().size()))
    if (!llvm::is_contained(unreduced, output))
      reduced.push_back(output);
}

/// Runs the payload on `points`, as Phase::accumulate does, and stores what
/// depends on the running outputs.
Values ScanSchedule::scanPoints(ArrayRef<Point> points, ValueRange before) {
  Values state(before);
  size_t count = phase.getResults().size(), rows = state.size() / count;
  SmallVector<Lanes> running(scan.getNumResults());
  prefetch(emitter, scan, points);
  for (size_t at = 0; at < points.size(); at += rows) {
    llvm::SmallDenseMap<OpOperand *, Lanes> known;
    for (OpOperand &init : scan.getDpsInitsMutable())
      if (!isRunning(init))
        known.try_emplace(&init, phase.select(state, known.size()));
    size_t next = 0;
    for (auto [init, lanes, all] : llvm::zip_equal(
             scan.getDpsInitsMutable(),
             emitter.evaluatePayload(scan, points.slice(at, rows), known),
             running)) {
      all.append(lanes);
      if (isRunning(init))
        continue;
      for (auto [row, value] : llvm::enumerate(lanes))
        state[row * count + next] = value;
      ++next;
    }
  }

  SmallVector<Point, 0> numbered(points);
  for (auto [i, point] : llvm::enumerate(numbered))
    point.row = i;
  for (auto [result, lanes] : llvm::zip_equal(scan.getResults(), running))
    emitter.provide(result, lanes);
  emitter.store(unreduced, numbered, space.loops);
  return state;
}

void ScanSchedule::storeTotals(Seat &seat, ValueRange state) {
  size_t next = 0;
  for (Value result : scan.getResults())
    if (!isRunning(result))
      emitter.provide(result, phase.select(state, next++));
  seat.inFirstMember([&] { seat.storeRows(reduced); });
}

Values ScanSchedule::select(Value condition, ValueRange whenTrue,
                            ValueRange whenFalse) {
  if (!condition)
    return whenTrue;
  Values chosen;
  for (auto [first, second] : llvm::zip_equal(whenTrue, whenFalse))
    chosen.push_back(
        arith::SelectOp::create(builder, loc, condition, first, second));
  return chosen;
}

/// Doubles groups of lanes. The upper half of each takes in the lower's total.
ScanSchedule::Sums ScanSchedule::scanLanes(const LinearForm &lane,
                                           int64_t lanes, ValueRange own) {
  Sums sums{phase.getIdentities(1), own};
  for (int64_t half = 1; half < lanes; half *= 2) {
    Values theirs = llvm::map_to_vector<6>(sums.all, [&](Value value) {
      return createExchange(builder, loc, value, half);
    });
    Value isUpper = index.lessThan(0, index.digit(lane, half, 2));
    sums.before =
        select(isUpper, phase.merge(theirs, sums.before), sums.before);
    sums.all = phase.merge(sums.all, theirs);
  }
  return sums;
}

ScanSchedule::Sums ScanSchedule::scanWarps(const Seat &seat, ValueRange own) {
  Sums sums{phase.getIdentities(1), own};
  int64_t warps = seat.layout.rowThreads / kWarp;
  if (warps <= 1)
    return sums;

  LinearForm warp = index.divide(seat.member, kWarp);
  Values memories = llvm::map_to_vector<6>(own, [&](Value value) {
    return team.allocateShared(value.getType(), warps);
  });
  flow.branch(index.lessThan(index.digit(seat.member, 1, kWarp), 1), [&] {
    for (auto [value, memory] : llvm::zip_equal(own, memories))
      createStores(builder, loc, index, memory, warp, value);
  });
  gpu::BarrierOp::create(builder, loc);
  SmallVector<Values> parts(warps);
  auto addresses = llvm::to_vector_of<LinearForm>(llvm::seq(warps));
  for (Value memory : memories)
    for (auto [part, value] : llvm::zip_equal(
             parts, createLoads(builder, loc, index, memory, addresses)))
      part.push_back(value);
  gpu::BarrierOp::create(builder, loc);

  sums.all = parts.front();
  for (int64_t other : llvm::seq<int64_t>(1, warps)) {
    sums.before =
        select(index.lessThan(other - 1, warp), sums.all, sums.before);
    sums.all = phase.merge(sums.all, parts[other]);
  }
  return sums;
}

/// Returns the accumulators after a stretch, given those before it.
Values ScanSchedule::scanStretch(const Seat &seat, Steps &steps,
                                 ValueRange carried) {
  size_t count = carried.size();
  Values own = steps.run(
      phase.getIdentities(steps.size()),
      [&](size_t step, ArrayRef<Point> points, ValueRange all) {
        Values next(all);
        llvm::copy(phase.accumulate(points, all.slice(step * count, count)),
                   next.begin() + step * count);
        return next;
      });

  int64_t lanes = std::min(seat.layout.rowThreads, kWarp);
  SmallVector<Values> before;
  Values inWarp = phase.getIdentities(1);
  for (size_t step : llvm::seq(steps.size())) {
    Sums sums =
        scanLanes(seat.member, lanes, ArrayRef(own).slice(step * count, count));
    before.push_back(phase.merge(inWarp, sums.before));
    inWarp = phase.merge(inWarp, sums.all);
  }
  Sums warps = scanWarps(seat, inWarp);

  steps.run({}, [&](size_t step, ArrayRef<Point> points, ValueRange) {
    scanPoints(points,
               phase.finish(carried, phase.merge(warps.before, before[step]),
                            space.length));
    return Values();
  });
  return phase.finish(carried, warps.all, space.length);
}

/// Threads `state` through the stretches of the seat's block.
Values
ScanSchedule::forEachStretch(const Seat &seat, ValueRange state,
                             function_ref<Values(Steps &, ValueRange)> body) {
  const RowLayout &layout = seat.layout;
  int64_t lanes = std::min(layout.rowThreads, kWarp);
  int64_t count = layout.steps == 0 ? kSteps : layout.steps;
  int64_t size = count * layout.rowThreads;
  LinearForm vectors = index.divide(space.length, layout.width);
  LinearForm all = index.ceilDivide(vectors, size);
  LinearForm each = index.divide(all + layout.splits - 1, layout.splits);
  LinearForm first = index.multiply(seat.split, each);
  LinearForm own = index.divide(seat.member, lanes) * (count * lanes) +
                   index.digit(seat.member, 1, lanes);

  return flow.loop(
      0, each, 1, /*unroll=*/1, state,
      [&](const LinearForm &stretch, ValueRange current) {
        Steps steps(emitter);
        for (int64_t step : llvm::seq(count)) {
          LinearForm number = (first + stretch) * size + own + step * lanes;
          Value isInside = index.lessThan(number, vectors);
          steps.add(index.both(seat.hasRow, isInside), seat.getVector(number));
        }
        return body(steps, current);
      });
}

void ScanSchedule::emitShared(const RowLayout &layout) {
  std::optional<Partials> partials;
  if (layout.splits != 1) {
    partials.emplace(space, phase, layout.splits);
    auto reduce = [&](Seat &seat) {
      Values part = forEachStretch(
          seat, phase.getIdentities(1), [&](Steps &steps, ValueRange state) {
            return steps.run(
                state, [&](size_t, ArrayRef<Point> points, ValueRange current) {
                  return phase.accumulate(points, current);
                });
          });
      partials->store(seat, seat.mergeThreads(phase, part));
    };
    flow.branch(index.lessThan(1, layout.splits), [&] {
      Seat::forEach(team, "scan_parts", space, layout, reduce);
    });
  }

  Seat::forEach(team, "scan", space, layout, [&](Seat &seat) {
    Values state = flow.guard(seat.hasRow, phase.getIdentities(1), [&] {
      return phase.getInitialValues(seat.getStarts());
    });
    if (partials)
      state =
          phase.finish(state, partials->merge(seat, seat.split), space.length);
    state = forEachStretch(seat, state, [&](Steps &steps, ValueRange carried) {
      return scanStretch(seat, steps, carried);
    });
    flow.branch(index.lessThan(layout.splits - 2, seat.split),
                [&] { storeTotals(seat, state); });
  });
  if (partials)
    partials->free();
}

void ScanSchedule::emitInOrder(const RowLayout &layout) {
  Seat::forEach(team, "scan", space, layout, [&](Seat &seat) {
    Values state = phase.getInitialValues(seat.getStarts());
    storeTotals(seat,
                seat.sweep(state, [&](ArrayRef<Point> points, ValueRange now) {
                  return scanPoints(points, now);
                }));
  });
}

void ScanSchedule::emit(const RowProblem &problem) {
  RowLayout layout = getRowLayouts(problem, team, emitter).front();
  layout.rowThreads == 1 ? emitInOrder(layout) : emitShared(layout);
}

void ScanSchedule::run() {
  RowProblem problem = describeRows(space, team, scan, /*mayPeel=*/false);
  problem.heldWords = 0;
  bool mayShare = phase.mayShare() && team.isGrid();
  problem.mayShare = problem.alongRow && mayShare;
  RowProblem brief = problem;
  // A few long columns are worth sharing, though their elements lie apart.
  if (!problem.alongRow && mayShare &&
      space.rows.asConstant().value_or(kManyColumns) < kManyColumns &&
      space.length.asConstant().value_or(kWarpRow) >= kWarpRow) {
    problem.alongRow = problem.mayShare = true;
    problem.fullWidth = 1;
  }
  if (!problem.mayShare || space.length.asConstant())
    return emit(problem);

  brief.maySplit = false;
  brief.likelyLength = kWarpRow / 8;
  problem.likelyLength = 32 * kWarpRow;
  flow.branch(
      index.lessThan(space.length, kWarpRow + 1), [&] { emit(brief); },
      [&] { emit(problem); });
}

void raddle::scheduleScan(ElementEmitter &emitter, Team &team,
                          linalg::GenericOp scan) {
  ScanSchedule(emitter, team, scan).run();
}
