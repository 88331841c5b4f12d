//===- Reduction.cpp - The schedule of fusions with reductions ------------===//
//
// The threads of a row (see RowLayout.h) each sweep their part of it, then
// merge what they have: by shuffles within a warp, and through shared memory
// between warps. Reductions that need the results of others take a further
// sweep, as do outputs that need them. A row that fits stays in registers from
// one sweep to the next. Where its length is known only at run time, the host
// picks among kernels for a few ranges of lengths.
//
// Where blocks share a row and are no cluster, each sweep is a kernel that
// leaves partial results, which the next merges. The order is fixed, so equal
// inputs give equal bits.
//
// A reduction that cannot be reordered has one thread for each row, which makes
// this the schedule of last resort.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Analysis/Scan.h"
#include "pipeline/Schedule/Candidates.h"
#include "pipeline/Schedule/Reduction/Partials.h"
#include "pipeline/Schedule/Reduction/Scan.h"
#include "pipeline/Schedule/Schedules.h"

using namespace mlir;
using namespace raddle;

using Values = FlowBuilder::Values;

/// A longer row is worth more than a warp, and more than a block if rows are
/// few.
static constexpr int64_t kWarpRow = 2048, kBlockRow = 16384;
/// Fewer rows leave multiprocessors idle, whatever their threads.
static constexpr int64_t kManyRows = 128;

namespace {

class ReductionSchedule {
public:
  ReductionSchedule(ElementEmitter &emitter, Team &team,
                    ArrayRef<linalg::GenericOp> reductions);

  void run();

private:
  /// The phases in their order, and whether any row is swept twice.
  struct Plan {
    SmallVector<Phase, 2> phases;
    bool revisitsRows = false;
  };

  Values accumulate(Seat &seat, const Plan &plan, const Phase &phase,
                    ValueRange state);
  void finish(Seat &seat, const Phase &phase, ValueRange total);
  void storeResults(Seat &seat, const Plan &plan, ValueRange total);
  void emitWhole(const Plan &plan, const RowLayout &layout);
  void emitSplit(const Plan &plan, const RowLayout &layout);
  bool isStreamed() const;
  SmallVector<RowLayout, 0> getLayouts(RowProblem problem);
  void emit(const RowProblem &problem);
  void emitFewOrMany(RowProblem problem);
  void emitRanges(RowProblem problem, ArrayRef<int64_t> limits);

  ElementEmitter &emitter;
  OpBuilder &builder;
  Location loc;
  IndexAlgebra &index;
  Team &team;
  FlowBuilder flow;
  ArrayRef<linalg::GenericOp> reductions;
  RowSpace space;
  /// As the program has it, and with a softmax in its online form.
  Plan plain, online;
  SmallVector<int64_t> reduced, unreduced;
};

} // namespace

ReductionSchedule::ReductionSchedule(ElementEmitter &emitter, Team &team,
                                     ArrayRef<linalg::GenericOp> reductions)
    : emitter(emitter), builder(emitter.builder), loc(emitter.loc),
      index(emitter.index), team(team), flow(builder, loc, index),
      reductions(reductions), space(emitter, reductions.front()) {
  // How many sweeps must be over before a tensor can be computed.
  DenseMap<Value, size_t> depths;
  for (Operation &op : emitter.fusion.getBody()->without_terminator()) {
    size_t depth = 0;
    op.walk([&](Operation *inner) {
      for (Value operand : inner->getOperands())
        depth = std::max(depth, depths.lookup(operand));
    });
    if (llvm::is_contained(reductions, &op)) {
      if (++depth > plain.phases.size())
        plain.phases.emplace_back(emitter);
      plain.phases[depth - 1].add(cast<linalg::GenericOp>(op));
    }
    for (Value result : op.getResults())
      depths[result] = depth;
  }

  unreduced.assign(emitter.fusion.getUnreduced().value_or(ArrayRef<int64_t>()));
  for (auto [output, tensor] : llvm::enumerate(emitter.fusion.getYielded())) {
    if (llvm::is_contained(unreduced, output))
      plain.revisitsRows |= depths.lookup(tensor) != 0;
    else
      reduced.push_back(output);
  }

  online = plain;
  for (size_t i = 0; i + 1 < online.phases.size(); ++i)
    if (succeeded(online.phases[i].absorbOnline(online.phases[i + 1])))
      online.phases.erase(&online.phases[i + 1]);
  for (Plan *plan : {&plain, &online})
    plan->revisitsRows |= plan->phases.size() > 1;
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

Values ReductionSchedule::accumulate(Seat &seat, const Plan &plan,
                                     const Phase &phase, ValueRange state) {
  return seat.sweep(state, [&](ArrayRef<Point> points, ValueRange current) {
    Values next = phase.accumulate(points, current);
    if (!plan.revisitsRows)
      emitter.store(unreduced, points, space.loops);
    return next;
  });
}

/// Makes the results known, given the `total` of whole rows.
void ReductionSchedule::finish(Seat &seat, const Phase &phase,
                               ValueRange total) {
  phase.provide(flow.guard(seat.hasRow, total, [&] {
    return phase.finish(phase.getInitialValues(seat.getStarts()), total,
                        space.length);
  }));
}

/// Stores all that is left to store. `total` is that of the last phase, unless
/// its results are known already.
void ReductionSchedule::storeResults(Seat &seat, const Plan &plan,
                                     ValueRange total) {
  bool sweeps = plan.revisitsRows && !unreduced.empty();
  if (sweeps && !total.empty())
    finish(seat, plan.phases.back(), total);
  if (!reduced.empty())
    seat.inFirstMember([&] {
      // Only one thread may read an initial value that is overwritten in place.
      if (!sweeps && !total.empty())
        finish(seat, plan.phases.back(), total);
      flow.branch(index.lessThan(seat.split, 1),
                  [&] { seat.storeRows(reduced); });
    });
  if (sweeps)
    seat.sweep({}, [&](ArrayRef<Point> points, ValueRange) {
      emitter.store(unreduced, points, space.loops);
      return Values();
    });
}

void ReductionSchedule::emitWhole(const Plan &plan, const RowLayout &layout) {
  // The online form has no way to start from the initial values.
  bool isInOrder =
      layout.rowThreads == 1 && plan.phases.size() == plain.phases.size();
  Seat::forEach(team, "reduce", space, layout, [&](Seat &seat) {
    Values total;
    for (const Phase &phase : plan.phases) {
      if (isInOrder) {
        phase.provide(accumulate(seat, plan, phase,
                                 phase.getInitialValues(seat.getStarts())));
        continue;
      }
      total = seat.mergeThreads(
          phase, accumulate(seat, plan, phase,
                            phase.getIdentities(layout.getRowsPerThread())));
      if (&phase != &plan.phases.back())
        finish(seat, phase, total);
    }
    storeResults(seat, plan, total);
  });
}

void ReductionSchedule::emitSplit(const Plan &plan, const RowLayout &layout) {
  SmallVector<Partials, 2> partials;
  auto finishEarlier = [&](Seat &seat, size_t count) {
    for (size_t i : llvm::seq(count))
      finish(seat, plan.phases[i], partials[i].merge(seat, layout.splits));
  };
  for (const Phase &phase : plan.phases) {
    Partials &own = partials.emplace_back(space, phase, layout.splits);
    Seat::forEach(team, "reduce_parts", space, layout, [&](Seat &seat) {
      finishEarlier(seat, partials.size() - 1);
      Values part = accumulate(seat, plan, phase,
                               phase.getIdentities(layout.getRowsPerThread()));
      own.store(seat, seat.mergeThreads(phase, part));
    });
  }

  RowLayout last = layout;
  if (!plan.revisitsRows || unreduced.empty()) {
    RowProblem merging{.rows = space.rows,
                       .length = layout.splits,
                       .alongRow = layout.alongRow,
                       .likelyLength = 256};
    last = getRowLayouts(merging, team, emitter).front();
  }
  Seat::forEach(team, "reduce_merge", space, last, [&](Seat &seat) {
    finishEarlier(seat, partials.size() - 1);
    storeResults(seat, plan, partials.back().merge(seat, layout.splits));
  });
  for (Partials &memory : partials)
    memory.free();
}

//===----------------------------------------------------------------------===//
// Choices
//===----------------------------------------------------------------------===//

/// One sweep in the online form beats holding a long row.
bool ReductionSchedule::isStreamed() const {
  return !online.revisitsRows &&
         space.length.asConstant().value_or(INT64_MAX) > 2 * kWarpRow;
}

SmallVector<RowLayout, 0> ReductionSchedule::getLayouts(RowProblem problem) {
  if (!plain.revisitsRows || isStreamed())
    problem.heldWords = 0;
  return getRowLayouts(problem, team, emitter);
}

void ReductionSchedule::emit(const RowProblem &problem) {
  RowLayout layout =
      choose(emitter.fusion, "reduce", getLayouts(problem),
             [](const RowLayout &candidate) {
               return Parameters{{"threads", candidate.rowThreads},
                                 {"cluster", candidate.isCluster}};
             });
  const Plan &plan = isStreamed() || layout.steps == 0 ? online : plain;
  if (layout.isCluster || layout.splits == 1)
    return emitWhole(plan, layout);
  emitSplit(plan, layout);
}

/// Long rows that are not counted are split only if they turn out to be few.
void ReductionSchedule::emitFewOrMany(RowProblem problem) {
  if (!problem.alongRow || space.rows.asConstant())
    return emit(problem);
  if (RowLayout layout = getLayouts(problem).front();
      layout.isCluster || layout.splits == 1)
    return emit(problem);
  flow.branch(
      index.lessThan(space.rows, kManyRows), [&] { emit(problem); },
      [&] {
        problem.maySplit = false;
        emit(problem);
      });
}

/// Emits a kernel for rows up to each of `limits`, and one for all the rest.
void ReductionSchedule::emitRanges(RowProblem problem,
                                   ArrayRef<int64_t> limits) {
  if (limits.empty()) {
    problem.likelyLength = 4 * kBlockRow;
    return emitFewOrMany(problem);
  }
  flow.branch(
      index.lessThan(space.length, limits.front() + 1),
      [&] {
        RowProblem bounded = problem;
        bounded.maySplit = false;
        bounded.isBounded = problem.alongRow && online.revisitsRows;
        bounded.likelyLength = limits.front() / (bounded.isBounded ? 1 : 2);
        emit(bounded);
      },
      [&] { emitRanges(problem, limits.drop_front()); });
}

void ReductionSchedule::run() {
  bool mayShare = plain.phases.front().mayShare();
  RowProblem problem = describeRows(space, team, reductions, mayShare);
  problem.mayShare = mayShare;
  if (!team.isGrid() || !problem.mayShare || space.length.asConstant())
    return emitFewOrMany(problem);

  // What suits a row depends too much on its length to guess.
  std::optional<int64_t> rows = space.rows.asConstant();
  SmallVector<int64_t> limits;
  if (!problem.alongRow)
    limits = {kWarpRow / 4};
  else if (int64_t share = getShare(problem); online.revisitsRows)
    limits = {32 * share, 128 * share, 512 * share};
  else
    limits = {kWarpRow, kBlockRow};
  if (rows && *rows < kManyRows)
    limits = {limits.back()};
  emitRanges(problem, limits);
}

void raddle::scheduleReductions(ElementEmitter &emitter, Team &team,
                                ArrayRef<linalg::GenericOp> reductions) {
  if (isScan(reductions.front()))
    return scheduleScan(emitter, team, reductions.front());
  ReductionSchedule(emitter, team, reductions).run();
}
