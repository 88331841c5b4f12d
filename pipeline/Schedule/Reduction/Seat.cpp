//===- Seat.cpp - One thread's part in a reduction ------------------------===//

#include "pipeline/Schedule/Reduction/Seat.h"

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "pipeline/Schedule/Emit/WarpOps.h"
#include "pipeline/Schedule/Tiles/TensorMap.h"

using namespace mlir;
using namespace raddle;

using Values = Seat::Values;

static constexpr int64_t kWarp = GpuTarget::kWarpSize;

Seat::Seat(Team &team, const RowSpace &space, const RowLayout &layout)
    : layout(layout), team(team), space(space), emitter(space.emitter),
      index(emitter.index), flow(emitter.builder, emitter.loc, index),
      steps(emitter) {}

void Seat::forEach(Team &team, StringRef name, const RowSpace &space,
                   const RowLayout &layout, function_ref<void(Seat &)> body) {
  IndexAlgebra &index = space.emitter.index;
  int64_t slots = layout.getSlots(), rowsPerThread = layout.getRowsPerThread();
  LinearForm tiles = index.ceilDivide(space.rows, slots * rowsPerThread);
  team.forEachTile(
      name, index.multiply(tiles, layout.splits), layout.threads,
      [&](const LinearForm &block, const LinearForm &thread) {
        Seat seat(team, space, layout);
        Indices place;
        if (layout.isCluster) {
          int64_t blocks = layout.splits.getConstant();
          place = {index.digit(block, 1, blocks), index.divide(block, blocks)};
          team.setCluster(blocks);
          NVVM::ClusterArriveRelaxedOp::create(
              space.emitter.builder, space.emitter.loc, /*aligned=*/nullptr);
        } else {
          place = index.delinearize(block, {layout.splits, tiles});
        }
        seat.split = place[0];
        seat.slot =
            index.digit(thread, layout.alongRow ? layout.rowThreads : 1, slots);
        seat.member =
            index.digit(thread, layout.alongRow ? 1 : slots, layout.rowThreads);
        seat.row = (place[1] * slots + seat.slot) * rowsPerThread;
        Value hasRow =
            slots == 1 ? Value() : index.lessThan(seat.row, space.rows);

        // Threads with no row may leave if nobody waits for them.
        bool mayLeave = layout.rowThreads == 1 ||
                        (layout.alongRow && layout.rowThreads == kWarp);
        seat.hasRow = mayLeave ? Value() : hasRow;
        seat.flow.branch(mayLeave ? hasRow : Value(), [&] {
          seat.divideRow();
          body(seat);
        });
      });
}

/// Returns `count` positions from `first` on, in each of the seat's rows.
SmallVector<Point, 0> Seat::getPoints(const LinearForm &first,
                                      int64_t count) const {
  SmallVector<Point, 0> points;
  for (int64_t position : llvm::seq(count))
    for (int64_t i : llvm::seq(layout.getRowsPerThread()))
      points.emplace_back(space.getPoint(row + i, first + position)).row = i;
  return points;
}

SmallVector<Point, 0> Seat::getVector(const LinearForm &number) const {
  int64_t advance = layout.alongRow ? layout.width : 1;
  return getPoints(start + number * advance, advance);
}

void Seat::divideRow() {
  int64_t advance = layout.alongRow ? layout.width : 1;
  if (layout.peels)
    start = space.getHead(row, advance);
  if (start != 0)
    head = index.min(space.length, start);
  vectors = index.divide(space.length - head, advance);
  if (layout.peels)
    tail = space.length - head - vectors * advance;
  if (layout.steps == 0)
    return;

  auto add = [&](const LinearForm &i, const LinearForm &end,
                 ArrayRef<Point> points) {
    if (end != 0)
      steps.add(index.both(hasRow, index.lessThan(i, end)), points);
  };
  LinearForm own = split * layout.rowThreads + member;
  LinearForm inVectors = vectors * advance;
  bool joinsEnds = head != 0 && !layout.keepsOrder;
  if (!joinsEnds)
    add(own, head, getPoints(own, 1));
  for (int64_t step : llvm::seq(layout.steps)) {
    LinearForm number = own + layout.splits * (step * layout.rowThreads);
    add(number, vectors, getVector(number));
  }
  if (!joinsEnds)
    return add(own, tail, getPoints(head + inVectors + own, 1));
  Value isInHead = index.lessThan(own, head), first = index.materialize(own);
  Value position =
      arith::SelectOp::create(emitter.builder, emitter.loc, isInHead, first,
                              index.materialize(own + inVectors));
  add(own, head + tail, getPoints(index.declare(position), 1));
}

/// Keeps LLVM and ptxas from unrolling the loop whose body is being built.
static void keepRolled(OpBuilder &builder) {
  MLIRContext *context = builder.getContext();
  auto unroll = LLVM::LoopUnrollAttr::get(context, builder.getBoolAttr(true),
                                          {}, {}, {}, {}, {}, {});
  builder.getBlock()->getParentOp()->setAttr(
      "loop_annotation",
      LLVM::LoopAnnotationAttr::get(context, {}, {}, {}, unroll, {}, {}, {}, {},
                                    {}, {}, {}, {}, {}, {}, {}));
}

/// The blocks of a row take turns, each with `unroll` vectors for every thread.
Values Seat::stream(ValueRange initial, Visitor visit) {
  int64_t apart = layout.rowThreads, turn = layout.unroll * apart;
  auto visitSingle = [&](const LinearForm &first, const LinearForm &count,
                         ValueRange state) -> Values {
    LinearForm i = split * apart + member;
    if (count == 0)
      return state;
    return flow.guard(index.lessThan(i, count), state,
                      [&] { return visit(getPoints(first + i, 1), state); });
  };
  Values state = visitSingle(0, head, initial);

  // The loop also carries where the thread's next turn starts.
  LinearForm first = split * turn + member, stride = layout.splits * turn;
  state.push_back(index.materialize(first));
  state = flow.loop(first, vectors - (turn - apart), stride, /*unroll=*/0,
                    state, [&](const LinearForm &number, ValueRange current) {
                      if (layout.unroll != 1)
                        keepRolled(emitter.builder);
                      SmallVector<Point, 0> points;
                      for (int64_t i : llvm::seq(layout.unroll))
                        points.append(getVector(number + i * apart));
                      Values next = visit(points, current.drop_back());
                      next.push_back(index.materialize(number + stride));
                      return next;
                    });
  LinearForm rest = index.declare(state.pop_back_val());
  if (layout.unroll != 1 && vectors.asConstant().value_or(1) % turn != 0)
    state = flow.loop(rest, vectors, apart, /*unroll=*/0, state,
                      [&](const LinearForm &number, ValueRange current) {
                        keepRolled(emitter.builder);
                        return visit(getVector(number), current);
                      });
  return visitSingle(space.length - tail, tail, state);
}

Values Seat::sweep(ValueRange state, Visitor visit) {
  if (layout.steps == 0)
    return flow.guard(hasRow, state, [&] { return stream(state, visit); });
  return steps.run(state,
                   [&](size_t, ArrayRef<Point> points, ValueRange current) {
                     return visit(points, current);
                   });
}

/// Merges among `lanes` lanes that are `stride` apart.
Values Seat::mergeLanes(const Phase &phase, Values state, int64_t lanes,
                        int64_t stride) {
  for (int64_t mask = stride; mask < lanes * stride; mask *= 2) {
    Values theirs = llvm::map_to_vector<6>(state, [&](Value value) {
      return createExchange(emitter.builder, emitter.loc, value, mask);
    });
    state = phase.merge(state, theirs);
  }
  return state;
}

/// Has lane l of each warp store the warp's `state` in block l of the cluster,
/// at `address` of `shared`, and waits until all have.
void Seat::tellCluster(ValueRange state, ValueRange shared,
                       const LinearForm &address) {
  OpBuilder &builder = emitter.builder;
  Location loc = emitter.loc;
  // A block's shared memory is not there before it has started.
  if (!std::exchange(hasMetCluster, true))
    NVVM::ClusterWaitOp::create(builder, loc, /*aligned=*/nullptr);
  LinearForm lane = index.digit(member, 1, kWarp);
  flow.branch(index.lessThan(lane, layout.splits), [&] {
    auto remote = builder.getType<LLVM::LLVMPointerType>(
        static_cast<unsigned>(NVVM::NVVMMemorySpace::SharedCluster));
    for (auto [value, memory] : llvm::zip_equal(state, shared)) {
      Value own = getSharedPointer(emitter, memory, address);
      Value theirs = NVVM::MapaOp::create(builder, loc, remote, own,
                                          getInt32(emitter, lane));
      Value bits = value;
      if (value.getType().isIndex())
        bits = arith::IndexCastOp::create(builder, loc, builder.getI64Type(),
                                          value);
      LLVM::StoreOp::create(builder, loc, bits, theirs);
    }
  });
  NVVM::ClusterArriveOp::create(builder, loc, /*aligned=*/nullptr);
  NVVM::ClusterWaitOp::create(builder, loc, /*aligned=*/nullptr);
}

Values Seat::mergeThreads(const Phase &phase, Values state) {
  OpBuilder &builder = emitter.builder;
  Location loc = emitter.loc;
  int64_t slots = layout.getSlots(), stride = layout.alongRow ? 1 : slots;
  int64_t inWarp = std::clamp<int64_t>(kWarp / stride, 1, layout.rowThreads);
  state = mergeLanes(phase, state, inWarp, stride);
  int64_t inBlock = layout.rowThreads / inWarp;
  int64_t warps =
      inBlock * (layout.isCluster ? layout.splits.getConstant() : 1);
  if (warps == 1)
    return state;

  Values shared = llvm::map_to_vector<6>(state, [&](Value value) {
    return team.allocateShared(value.getType(), warps * slots);
  });
  auto getAddress = [&](const LinearForm &warp) {
    return layout.alongRow ? slot * warps + warp : warp * slots + slot;
  };
  LinearForm warp = index.divide(member, inWarp);
  if (layout.isCluster) {
    tellCluster(state, shared, split * inBlock + warp);
  } else {
    flow.branch(index.lessThan(index.digit(member, 1, inWarp), 1), [&] {
      for (auto [value, memory] : llvm::zip_equal(state, shared))
        createStores(builder, loc, index, memory, getAddress(warp), value);
    });
    gpu::BarrierOp::create(builder, loc);
  }

  // A thread reads the parts of a few warps, and the lanes share more.
  int64_t lanes =
      warps > 4 && llvm::isPowerOf2_64(warps) ? std::min(inWarp, warps) : 1;
  Indices addresses;
  for (int64_t i : llvm::seq(warps / lanes))
    addresses.push_back(getAddress(
        layout.alongRow ? index.digit(member, 1, lanes) * (warps / lanes) + i
                        : index.digit(member, 1, lanes) + i * lanes));
  SmallVector<Values> parts(addresses.size());
  for (Value memory : shared)
    for (auto [part, value] : llvm::zip_equal(
             parts, createLoads(builder, loc, index, memory, addresses)))
      part.push_back(value);
  state = parts.front();
  for (const Values &part : llvm::drop_begin(parts))
    state = phase.merge(state, part);
  return mergeLanes(phase, state, lanes, stride);
}

void Seat::inFirstMember(function_ref<void()> body) {
  flow.branch(index.both(hasRow, index.lessThan(member, 1)), body);
}

void Seat::storeRows(ArrayRef<int64_t> outputs) {
  SmallVector<Point, 0> points;
  for (unsigned i : llvm::seq(layout.getRowsPerThread()))
    points.push_back({index.delinearize(row + i, space.rowExtents), i});
  emitter.store(outputs, points, space.rowExtents);
}
