//===- PlaceBarriers.cpp - Joins become barriers, or nothing --------------===//
//
// Needs:      mapped foralls whose temporaries are placed, and in which only
//             inner foralls write.
// Guarantees: if two threads of a block may touch one element in two steps,
//             and either writes, a barrier that both reach separates them.
// Method:     a step is an inner forall, or a load by the whole team. Each
//             piece of code is summarized by the accesses that no barrier
//             separates from its start (its head) and from its end (its tail).
//             Pieces are joined from the inside out, and where a tail conflicts
//             with the next head, a barrier goes between them:
//
//               forall t: a[t] = ...
//               barrier                 the tail of the forall, the loop's head
//               for k:
//                 barrier               the body's tail, and its own head
//                 forall t: b[t] = a[t + k]
//                 barrier
//                 forall t: a[t] = b[t + 1]
//
//             Since the inside comes first, the first barrier above is left
//             out: the loop's head is empty by then. And a barrier that only
//             the first trip needs stays outside the loop.
//
// Barriers go only where the whole team runs. Such code is uniform: its values
// come from the host, the block's number, and loads that barriers order.
//
//===----------------------------------------------------------------------===//

#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Map/Accesses.h"
#include "pipeline/Map/Passes.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_PLACEBARRIERSPASS
#include "pipeline/Map/Passes.h.inc"
} // namespace raddle

namespace {
/// An access, and the widest barrier that always lies between it and one end of
/// a piece of code.
struct Exposed {
  Access access;
  Scope shield = Scope::None;
};

struct Summary {
  SmallVector<Exposed, 0> head, tail;
  /// The widest barrier that every path through the piece meets.
  Scope barrier = Scope::None;

  /// Makes this the summary of itself followed by `next`.
  void append(const Summary &next) {
    for (Exposed exposed : next.head) {
      exposed.shield = std::max(exposed.shield, barrier);
      if (exposed.shield != Scope::Block)
        head.push_back(exposed);
    }
    if (next.barrier == Scope::Block)
      tail.clear();
    if (next.barrier == Scope::Warp)
      for (Exposed &exposed : tail)
        exposed.shield = Scope::Warp;
    llvm::append_range(tail, next.tail);
    barrier = std::max(barrier, next.barrier);
  }

  /// Makes this the summary of either itself or `other`.
  void merge(const Summary &other) {
    llvm::append_range(head, other.head);
    llvm::append_range(tail, other.tail);
    barrier = std::min(barrier, other.barrier);
  }
};

/// Places the barriers of one kernel. `team` is who runs the code at hand, and
/// is None for a single thread, where no barrier is ever placed.
class BarrierPlacer {
public:
  explicit BarrierPlacer(const BufferFlow &flow) : conflicts(flow) {}

  Summary visit(Block &block, Scope team);

private:
  Summary visit(Operation *op, Scope team);
  Summary visitForall(scf::ForallOp forall);
  Summary visitWhile(scf::WhileOp loop, Scope team);
  /// Puts a barrier before `position` if `tail` and `head` need one, and
  /// returns the summary of what it put there.
  Summary separate(ArrayRef<Exposed> tail, ArrayRef<Exposed> head,
                   Operation *position, Scope team, Operation *loop = nullptr);
  /// Orders the trips of `loop`, whose body is summarized by `trip`.
  Summary separateTrips(const Summary &trip, Operation *loop, Scope team);

  ConflictAnalysis conflicts;
};
} // namespace

Summary BarrierPlacer::separate(ArrayRef<Exposed> tail, ArrayRef<Exposed> head,
                                Operation *position, Scope team,
                                Operation *loop) {
  Scope needed = Scope::None;
  for (const Exposed &earlier : llvm::reverse(tail)) {
    for (const Exposed &later : head) {
      Scope given = std::max({needed, earlier.shield, later.shield});
      if (given < team)
        needed = std::clamp(
            conflicts.getConflict(earlier.access, later.access, loop, given),
            needed, team);
    }
    if (needed == team)
      break;
  }

  IndexBuilder b(position);
  if (needed == Scope::Block)
    gpu::BarrierOp::create(b);
  if (needed == Scope::Warp)
    NVVM::SyncWarpOp::create(b, arith::ConstantIntOp::create(b, -1, 32));
  return {{}, {}, needed};
}

Summary BarrierPlacer::separateTrips(const Summary &trip, Operation *loop,
                                     Scope team) {
  SmallVector<Exposed, 0> tail = trip.tail;
  // The iterations of a forall are independent, except that those of one warp
  // use the same temporaries.
  if (isa<scf::ForallOp>(loop))
    llvm::erase_if(tail, [&](const Exposed &exposed) {
      return !conflicts.mayTouchWarpTemporary(exposed.access);
    });
  Summary summary = separate(tail, trip.head,
                             &loop->getRegion(0).front().front(), team, loop);
  summary.append(trip);
  return summary;
}

Summary BarrierPlacer::visitForall(scf::ForallOp forall) {
  bool hasWarps = getMappedLevel(forall) == Level::Warp;
  Summary body = visit(*forall.getBody(), hasWarps ? Scope::Warp : Scope::None);
  if (forall->hasAttr(kCoresidentAttrName)) {
    // No barrier waits for an asynchronous access.
    forall.walk([&](Operation *op) {
      for (const Access &access : getAccesses(op))
        if (!access.isPlain())
          body.tail.push_back({access});
    });
    return body;
  }
  if (hasWarps &&
      getIterationBound(forall).value_or(INT64_MAX) > getTeamSize(forall))
    body = separateTrips(body, forall, Scope::Warp);
  // A warp that has no iteration meets none of the barriers.
  body.barrier = Scope::None;
  return body;
}

Summary BarrierPlacer::visitWhile(scf::WhileOp loop, Scope team) {
  Summary trip = visit(*loop.getBeforeBody(), team);
  Summary after = visit(*loop.getAfterBody(), team);
  Summary test = trip;
  trip.append(
      separate(trip.tail, after.head, &loop.getAfterBody()->front(), team));
  trip.append(after);
  Summary start = separate(trip.tail, trip.head, &loop.getBeforeBody()->front(),
                           team, loop);

  // The test runs once, or else follows some trips.
  Summary once = start;
  once.append(test);
  Summary again = start;
  again.append(trip);
  again.append({{}, once.tail, once.barrier});
  again.barrier = once.barrier;
  return again;
}

static bool alwaysRuns(scf::ForOp loop) {
  std::optional<APInt> trips = loop.getStaticTripCount();
  return trips && !trips->isZero();
}

Summary BarrierPlacer::visit(Operation *op, Scope team) {
  if (auto forall = dyn_cast<scf::ForallOp>(op))
    return visitForall(forall);
  if (auto loop = dyn_cast<scf::WhileOp>(op))
    return visitWhile(loop, team);
  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    Summary summary = separateTrips(visit(*loop.getBody(), team), loop, team);
    if (!alwaysRuns(loop))
      summary.barrier = Scope::None;
    return summary;
  }

  Summary summary;
  summary.barrier = getBarrierScope(op);
  for (const Access &access : getAccesses(op))
    summary.head.push_back({access});
  summary.tail = summary.head;
  if (isa<scf::IfOp, scf::IndexSwitchOp>(op))
    summary.barrier = Scope::Block;
  for (Region &region : op->getRegions())
    summary.merge(region.empty() ? Summary() : visit(region.front(), team));
  return summary;
}

Summary BarrierPlacer::visit(Block &block, Scope team) {
  Summary summary;
  for (Operation &op : block) {
    Summary next = visit(&op, team);
    if (team != Scope::None && !next.head.empty())
      summary.append(separate(summary.tail, next.head, &op, team));
    summary.append(next);
  }
  return summary;
}

namespace {
struct PlaceBarriersPass
    : raddle::impl::PlaceBarriersPassBase<PlaceBarriersPass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<FunctionOpInterface>()) {
      BufferFlow flow(function);
      for (scf::ForallOp grid : getChildForalls(function))
        BarrierPlacer(flow).visit(*grid.getBody(), Scope::Block);
    }
  }
};
} // namespace
