//===- Reduction.cpp - The schedule of fusions with reductions ------------===//
//
// The threads of a row (see RowLayout.h) each sweep their part of it, then
// merge what they have: by shuffles within a warp, and through shared memory
// between warps. Reductions that need the results of others take a further
// sweep, as do outputs that need them. A short row's sweeps are straight code,
// so its elements stay in registers from one to the next.
//
// Where blocks share a row, a second kernel of the same kind merges their
// partial results. The order is fixed, so equal inputs give equal bits.
//
// A reduction that cannot be reordered has one thread for each row, which makes
// this the schedule of last resort.
//
//===----------------------------------------------------------------------===//

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Analysis/Combiner.h"
#include "pipeline/Analysis/Estimates.h"
#include "pipeline/Schedule/FlowBuilder.h"
#include "pipeline/Schedule/RowLayout.h"
#include "pipeline/Schedule/Schedules.h"
#include "pipeline/Schedule/WarpOps.h"

using namespace mlir;
using namespace raddle;

using Values = FlowBuilder::Values;

/// A row at least this long is worth more than a warp.
static constexpr int64_t kLongRow = 2048;

namespace {

/// The loops of the reductions, as rows and positions in a row.
struct Space {
  Space(ElementEmitter &emitter, linalg::GenericOp op);

  Point getPoint(const LinearForm &row, const LinearForm &position) const;

  IndexAlgebra &index;
  Indices loops, rowExtents, positionExtents;
  SmallVector<unsigned> rowLoops, positionLoops;
};

/// Reductions that are computed in one sweep. Their state is a flat list: for
/// each lane, each result of each of them.
struct Phase {
  Values getIdentities(OpBuilder &builder, Location loc, int64_t lanes) const;
  Values merge(OpBuilder &builder, Location loc, ValueRange lhs, ValueRange rhs,
               bool lhsIsInitial = false) const;

  SmallVector<linalg::GenericOp> ops;
  SmallVector<Value> results;
};

/// What one thread of a tile is to do.
struct Seat {
  const RowLayout &layout;
  LinearForm thread;
  /// The thread's first row, and its place in the tile.
  LinearForm row, slot;
  /// Its place among the threads of its row in this block.
  LinearForm member;
  LinearForm split;
  /// Null if the row is known to exist.
  Value hasRow;
};

class ReductionSchedule {
public:
  ReductionSchedule(ElementEmitter &emitter, Team &team,
                    ArrayRef<linalg::GenericOp> reductions);

  void run();

private:
  using Step = function_ref<Values(const Indices &rows,
                                   const Indices &positions, ValueRange state)>;

  Traffic probe(bool alongRow);
  RowLayout chooseLayout(const RowProblem &problem);
  void forEachSeat(StringRef name, const RowLayout &layout,
                   function_ref<void(const Seat &)> body);
  Values sweep(const Seat &seat, const LinearForm &end, ValueRange state,
               Step step);
  SmallVector<Point, 0> getPoints(const Seat &seat, const Indices &at,
                                  const Indices &positions);
  SmallVector<Point, 0> getRowPoints(const Seat &seat);
  Values accumulate(const Seat &seat, const Phase &phase, ValueRange state);
  Values mergeThreads(const Seat &seat, const Phase &phase, Values state);
  Values getInitialValues(const Seat &seat, const Phase &phase);
  void provide(const Phase &phase, ValueRange state);
  void finish(const Seat &seat, const Phase &phase, ValueRange total);
  void inFirstMember(const Seat &seat, function_ref<void()> body);
  void storeReduced(const Seat &seat);
  void emitWhole(const RowLayout &layout);
  void emitSplit(const RowLayout &layout);

  ElementEmitter &emitter;
  OpBuilder &builder;
  Location loc;
  IndexAlgebra &index;
  Team &team;
  FlowBuilder flow;
  Space space;
  LinearForm rows, length;
  SmallVector<Phase, 2> phases;
  SmallVector<int64_t> reduced, unreduced;
  bool revisitsRows = false;
};

} // namespace

Space::Space(ElementEmitter &emitter, linalg::GenericOp op)
    : index(emitter.index), loops(emitter.getLoopExtents(op)) {
  for (AffineExpr expr : op.getIndexingMapsArray().back().getResults())
    if (auto dim = dyn_cast<AffineDimExpr>(expr))
      rowLoops.push_back(dim.getPosition());
  op.getReductionDims(positionLoops);
  for (unsigned loop : rowLoops)
    rowExtents.push_back(loops[loop]);
  for (unsigned loop : positionLoops)
    positionExtents.push_back(loops[loop]);
}

Point Space::getPoint(const LinearForm &row, const LinearForm &position) const {
  Point point{Indices(loops.size())};
  for (auto [loop, i] :
       llvm::zip_equal(rowLoops, index.delinearize(row, rowExtents)))
    point.indices[loop] = i;
  for (auto [loop, i] : llvm::zip_equal(
           positionLoops, index.delinearize(position, positionExtents)))
    point.indices[loop] = i;
  return point;
}

Values Phase::getIdentities(OpBuilder &builder, Location loc,
                            int64_t lanes) const {
  Values lane, state;
  for (linalg::GenericOp op : ops)
    llvm::append_range(lane, Combiner::match(op)->getIdentities(builder, loc));
  while (lanes--)
    llvm::append_range(state, lane);
  return state;
}

Values Phase::merge(OpBuilder &builder, Location loc, ValueRange lhs,
                    ValueRange rhs, bool lhsIsInitial) const {
  Values merged;
  while (merged.size() < lhs.size()) {
    for (linalg::GenericOp op : ops) {
      size_t first = merged.size(), count = op.getNumResults();
      llvm::append_range(merged, Combiner::match(op)->merge(
                                     builder, loc, lhs.slice(first, count),
                                     rhs.slice(first, count), lhsIsInitial));
    }
  }
  return merged;
}

ReductionSchedule::ReductionSchedule(ElementEmitter &emitter, Team &team,
                                     ArrayRef<linalg::GenericOp> reductions)
    : emitter(emitter), builder(emitter.builder), loc(emitter.loc),
      index(emitter.index), team(team), flow(builder, loc, index),
      space(emitter, reductions.front()), rows(index.product(space.rowExtents)),
      length(index.product(space.positionExtents)) {
  // How many sweeps must be over before a tensor can be computed.
  DenseMap<Value, size_t> depths;
  for (Operation &op : emitter.fusion.getBody()->without_terminator()) {
    size_t depth = 0;
    op.walk([&](Operation *inner) {
      for (Value operand : inner->getOperands())
        depth = std::max(depth, depths.lookup(operand));
    });
    if (llvm::is_contained(reductions, &op)) {
      phases.resize(std::max(phases.size(), ++depth));
      phases[depth - 1].ops.push_back(cast<linalg::GenericOp>(op));
      llvm::append_range(phases[depth - 1].results, op.getResults());
    }
    for (Value result : op.getResults())
      depths[result] = depth;
  }

  revisitsRows = phases.size() > 1;
  unreduced.assign(emitter.fusion.getUnreduced().value_or(ArrayRef<int64_t>()));
  for (auto [output, tensor] : llvm::enumerate(emitter.fusion.getYielded())) {
    if (llvm::is_contained(unreduced, output))
      revisitsRows |= depths.lookup(tensor) != 0;
    else
      reduced.push_back(output);
  }
}

/// Returns how two neighbours in a row, or in adjacent rows, read the inputs.
Traffic ReductionSchedule::probe(bool alongRow) {
  auto loops = llvm::reverse(alongRow ? space.positionLoops : space.rowLoops);
  auto fastest = llvm::find_if(
      loops, [&](unsigned loop) { return space.loops[loop] != 1; });
  if (fastest == loops.end())
    return {};
  return emitter.rehearse([&](ElementEmitter &trial) {
    SmallVector<Point, 0> pair = trial.getNeighbours(space.loops, *fastest);
    for (const Phase &phase : phases)
      for (linalg::GenericOp op : phase.ops)
        for (OpOperand *input : op.getDpsInputOperands())
          trial.evaluate(*input, pair);
  });
}

RowLayout ReductionSchedule::chooseLayout(const RowProblem &problem) {
  return chooseRowLayout(problem, team, index,
                         GpuTarget::of(emitter.fusion).multiprocessors);
}

void ReductionSchedule::forEachSeat(StringRef name, const RowLayout &layout,
                                    function_ref<void(const Seat &)> body) {
  int64_t slots = layout.getSlots(), rowsPerThread = layout.getRowsPerThread();
  LinearForm tiles = index.ceilDivide(rows, slots * rowsPerThread);
  team.forEachTile(
      name, index.multiply(tiles, layout.splits), layout.threads,
      [&](const LinearForm &block, const LinearForm &thread) {
        Indices place = index.delinearize(block, {layout.splits, tiles});
        LinearForm slot =
            index.digit(thread, layout.alongRow ? layout.rowThreads : 1, slots);
        LinearForm member =
            index.digit(thread, layout.alongRow ? 1 : slots, layout.rowThreads);
        LinearForm row = (place[1] * slots + slot) * rowsPerThread;
        Value hasRow = slots == 1 ? Value() : index.lessThan(row, rows);
        Seat seat{layout, thread, row, slot, member, place[0], hasRow};

        // Threads with no row may leave if nobody waits for them.
        if (layout.rowThreads != 1 &&
            !(layout.alongRow && layout.rowThreads == GpuTarget::kWarpSize))
          return body(seat);
        seat.hasRow = nullptr;
        flow.branch(hasRow, [&] { body(seat); });
      });
}

/// Takes `state` through the seat's part of its rows, which end at `end`.
Values ReductionSchedule::sweep(const Seat &seat, const LinearForm &end,
                                ValueRange state, Step step) {
  const RowLayout &layout = seat.layout;
  int64_t advance = layout.alongRow ? layout.width : 1;
  return flow.guard(seat.hasRow, state, [&] {
    return flow.loop(seat.split * layout.rowThreads + seat.member,
                     index.divide(end, advance),
                     layout.splits * layout.rowThreads, /*unroll=*/9, state,
                     [&](const LinearForm &vector, ValueRange current) {
                       Indices at, positions;
                       for (int64_t lane : llvm::seq(layout.width)) {
                         at.push_back(seat.row + (layout.alongRow ? 0 : lane));
                         positions.push_back(vector * advance +
                                             (layout.alongRow ? lane : 0));
                       }
                       return step(at, positions, current);
                     });
  });
}

SmallVector<Point, 0> ReductionSchedule::getPoints(const Seat &seat,
                                                   const Indices &at,
                                                   const Indices &positions) {
  SmallVector<Point, 0> points;
  for (auto [row, position] : llvm::zip_equal(at, positions))
    points.emplace_back(space.getPoint(row, position)).row =
        (row - seat.row).getConstant();
  return points;
}

/// Returns the first point of each of the seat's rows.
SmallVector<Point, 0> ReductionSchedule::getRowPoints(const Seat &seat) {
  Indices at;
  for (int64_t i : llvm::seq(seat.layout.getRowsPerThread()))
    at.push_back(seat.row + i);
  return getPoints(seat, at, Indices(at.size()));
}

/// Returns the values of one result in a flat state.
static Lanes getLanes(ValueRange state, size_t result, size_t results) {
  Lanes lanes;
  for (size_t i = result; i < state.size(); i += results)
    lanes.push_back(state[i]);
  return lanes;
}

static Values interleave(ArrayRef<Lanes> results) {
  Values state;
  for (size_t lane : llvm::seq(results.front().size()))
    for (const Lanes &lanes : results)
      state.push_back(lanes[lane]);
  return state;
}

Values ReductionSchedule::accumulate(const Seat &seat, const Phase &phase,
                                     ValueRange state) {
  return sweep(
      seat, length, state,
      [&](const Indices &at, const Indices &positions, ValueRange current) {
        SmallVector<Point, 0> points = getPoints(seat, at, positions);
        SmallVector<Lanes> next;
        for (linalg::GenericOp op : phase.ops) {
          llvm::SmallDenseMap<OpOperand *, Lanes> known;
          for (auto [i, init] : llvm::enumerate(op.getDpsInitsMutable()))
            known[&init] =
                getLanes(current, next.size() + i, phase.results.size());
          llvm::append_range(next, emitter.evaluatePayload(op, points, known));
        }
        if (!revisitsRows)
          emitter.store(unreduced, points, space.loops);
        return interleave(next);
      });
}

/// Gives every thread of a row what all its lanes and threads have together.
Values ReductionSchedule::mergeThreads(const Seat &seat, const Phase &phase,
                                       Values state) {
  const RowLayout &layout = seat.layout;
  while (layout.alongRow && state.size() > phase.results.size()) {
    size_t half = state.size() / 2;
    state = phase.merge(builder, loc, ArrayRef(state).take_front(half),
                        ArrayRef(state).drop_front(half));
  }

  int64_t stride = layout.alongRow ? 1 : layout.getSlots(), inWarp = 1;
  for (; inWarp < layout.rowThreads && inWarp * stride < GpuTarget::kWarpSize;
       inWarp *= 2) {
    Values theirs = llvm::map_to_vector<6>(state, [&](Value value) {
      return createExchange(builder, loc, value, inWarp * stride);
    });
    state = phase.merge(builder, loc, state, theirs);
  }
  int64_t warps = layout.rowThreads / inWarp, slots = layout.getSlots();
  if (warps == 1)
    return state;

  Values shared = llvm::map_to_vector<6>(state, [&](Value value) {
    return team.allocateShared(value.getType(), warps * slots);
  });
  flow.branch(index.lessThan(index.digit(seat.member, 1, inWarp), 1), [&] {
    LinearForm warp = index.divide(seat.member, inWarp);
    for (auto [value, memory] : llvm::zip_equal(state, shared))
      createStores(builder, loc, index, memory, warp * slots + seat.slot,
                   value);
  });
  gpu::BarrierOp::create(builder, loc);

  Indices addresses;
  for (int64_t warp : llvm::seq(warps))
    addresses.push_back(seat.slot + warp * slots);
  SmallVector<Lanes> parts;
  for (Value memory : shared)
    parts.emplace_back(createLoads(builder, loc, index, memory, addresses));
  Values all = interleave(parts);
  state.assign(all.begin(), all.begin() + shared.size());
  for (int64_t warp : llvm::seq<int64_t>(1, warps))
    state =
        phase.merge(builder, loc, state,
                    ArrayRef(all).slice(warp * shared.size(), shared.size()));
  return state;
}

Values ReductionSchedule::getInitialValues(const Seat &seat,
                                           const Phase &phase) {
  SmallVector<Lanes> initial;
  for (linalg::GenericOp op : phase.ops)
    for (OpOperand &init : op.getDpsInitsMutable())
      initial.push_back(emitter.evaluate(init, getRowPoints(seat)));
  return interleave(initial);
}

void ReductionSchedule::provide(const Phase &phase, ValueRange state) {
  for (auto [i, result] : llvm::enumerate(phase.results))
    emitter.provide(result, getLanes(state, i, phase.results.size()));
}

/// Makes the results known, given the `total` of whole rows.
void ReductionSchedule::finish(const Seat &seat, const Phase &phase,
                               ValueRange total) {
  provide(phase, flow.guard(seat.hasRow, total, [&] {
    return phase.merge(builder, loc, getInitialValues(seat, phase), total,
                       /*lhsIsInitial=*/true);
  }));
}

void ReductionSchedule::inFirstMember(const Seat &seat,
                                      function_ref<void()> body) {
  flow.branch(index.both(seat.hasRow, index.lessThan(seat.member, 1)), body);
}

void ReductionSchedule::storeReduced(const Seat &seat) {
  SmallVector<Point, 0> points;
  for (unsigned i : llvm::seq(seat.layout.getRowsPerThread()))
    points.push_back({index.delinearize(seat.row + i, space.rowExtents), i});
  emitter.store(reduced, points, space.rowExtents);
}

void ReductionSchedule::emitWhole(const RowLayout &layout) {
  bool isInOrder =
      layout.rowThreads == 1 && !(layout.alongRow && layout.width > 1);
  forEachSeat("reduce", layout, [&](const Seat &seat) {
    for (const Phase &phase : phases) {
      if (isInOrder) {
        provide(phase, accumulate(seat, phase, getInitialValues(seat, phase)));
        continue;
      }
      Values total = mergeThreads(
          seat, phase,
          accumulate(seat, phase,
                     phase.getIdentities(builder, loc, layout.width)));
      // Only one thread may read an initial value that is overwritten in place.
      if (!revisitsRows)
        return inFirstMember(seat, [&] {
          finish(seat, phase, total);
          storeReduced(seat);
        });
      finish(seat, phase, total);
    }
    if (!reduced.empty())
      inFirstMember(seat, [&] { storeReduced(seat); });
    if (revisitsRows && !unreduced.empty())
      sweep(seat, length, {},
            [&](const Indices &at, const Indices &positions, ValueRange) {
              emitter.store(unreduced, getPoints(seat, at, positions),
                            space.loops);
              return Values();
            });
  });
}

void ReductionSchedule::emitSplit(const RowLayout &layout) {
  const Phase &phase = phases.front();
  LinearForm count = index.multiply(layout.splits, rows);
  Values partials;
  for (Value result : phase.results) {
    auto type =
        MemRefType::get({count.asConstant().value_or(ShapedType::kDynamic)},
                        getElementTypeOrSelf(result));
    partials.push_back(memref::AllocOp::create(
        builder, loc, type,
        count.asConstant() ? Values() : Values{index.toIndex(count)}));
  }

  forEachSeat("reduce_parts", layout, [&](const Seat &seat) {
    Values total = mergeThreads(
        seat, phase,
        accumulate(seat, phase,
                   phase.getIdentities(builder, loc, layout.width)));
    inFirstMember(seat, [&] {
      Indices addresses;
      for (int64_t i : llvm::seq(layout.getRowsPerThread()))
        addresses.push_back(index.multiply(seat.split, rows) + seat.row + i);
      for (auto [i, memory] : llvm::enumerate(partials))
        createStores(builder, loc, index, memory, addresses,
                     getLanes(total, i, partials.size()));
    });
  });

  RowLayout merging = chooseLayout({rows, layout.splits, layout.alongRow,
                                    /*width=*/1, /*mayShare=*/true,
                                    /*maySplit=*/false, /*likelyLength=*/256});
  forEachSeat("reduce_merge", merging, [&](const Seat &seat) {
    auto step = [&](const Indices &at, const Indices &splits,
                    ValueRange state) {
      LinearForm address = index.multiply(splits.front(), rows) + at.front();
      Values part;
      for (Value memory : partials)
        llvm::append_range(part,
                           createLoads(builder, loc, index, memory, address));
      return phase.merge(builder, loc, state, part);
    };
    Values total = mergeThreads(
        seat, phase,
        sweep(seat, layout.splits, phase.getIdentities(builder, loc, 1), step));
    inFirstMember(seat, [&] {
      finish(seat, phase, total);
      storeReduced(seat);
    });
  });
  for (Value memory : partials)
    memref::DeallocOp::create(builder, loc, memory);
}

void ReductionSchedule::run() {
  Traffic along = probe(/*alongRow=*/true), across = probe(/*alongRow=*/false);
  bool alongRow = along.adjacentBytes > across.adjacentBytes ||
                  (across.adjacentBytes == 0 &&
                   estimateCount(length) >= GpuTarget::kWarpSize);
  int64_t width =
      std::clamp<int64_t>((alongRow ? along : across).vectorWidth, 1, 8);
  bool mayShare = llvm::all_of(phases.front().ops, [](linalg::GenericOp op) {
    return Combiner::match(op).has_value();
  });
  auto emit = [&](int64_t likelyLength, bool maySplit) {
    RowLayout layout = chooseLayout({rows, length, alongRow, width, mayShare,
                                     maySplit && !revisitsRows, likelyLength});
    layout.splits == 1 ? emitWhole(layout) : emitSplit(layout);
  };
  if (!team.isGrid() || !alongRow || !mayShare || length.asConstant())
    return emit(team.isGrid() ? 4 * kLongRow : 128, /*maySplit=*/true);

  // What suits a row depends too much on its length to guess. With few rows,
  // the question is not a warp or a block, but a block or several.
  int64_t longRow = estimateCount(rows) < 64 ? 8 * kLongRow : kLongRow;
  flow.branch(
      index.lessThan(length, longRow),
      [&] { emit(longRow / 8, /*maySplit=*/false); },
      [&] { emit(4 * longRow, /*maySplit=*/true); });
}

void raddle::scheduleReductions(ElementEmitter &emitter, Team &team,
                                ArrayRef<linalg::GenericOp> reductions) {
  ReductionSchedule(emitter, team, reductions).run();
}
