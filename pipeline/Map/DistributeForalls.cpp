//===- DistributeForalls.cpp - Inner foralls become thread code -----------===//
//
// Needs:      mapped foralls with their barriers.
// Guarantees: only block foralls are left, and each body is the code of one
//             thread. Iterations are dealt out as Analysis/Foralls.h describes.
//
//===----------------------------------------------------------------------===//

#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Map/Passes.h"
#include "pipeline/Map/Temporaries.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_DISTRIBUTEFORALLSPASS
#include "pipeline/Map/Passes.h.inc"
} // namespace raddle

static void distribute(scf::ForallOp forall) {
  int64_t teamSize = getTeamSize(forall);
  std::optional<int64_t> bound = getIterationBound(forall);
  IndexBuilder b(forall);
  IterationSpace space(b, forall);
  Value size = b.constant(teamSize), count = space.getCount();
  Value number = getOwnerNumber(b, forall, *getMappedLevel(forall));
  if (getLevelAround(forall) == Level::Warp)
    number = b.rem(number, size);

  std::optional<int64_t> exact = getConstantIntValue(count);
  bool loops = !bound || *bound > teamSize;
  if (loops && !exact) {
    auto loop = scf::ForOp::create(b, number, count, size);
    b.setInsertionPointToStart(loop.getBody());
    return space.inlineIteration(b, loop.getInductionVar(), bound);
  }
  // All threads make the same trips, so that the loop can be unrolled.
  if (loops) {
    auto loop = scf::ForOp::create(b, b.constant(0), count, size);
    b.setInsertionPointToStart(loop.getBody());
    number = b.add(loop.getInductionVar(), number);
  }
  if (exact.value_or(0) <= 0 || *exact % teamSize != 0) {
    auto guard = scf::IfOp::create(b, b.less(number, count),
                                   /*withElseRegion=*/false);
    b.setInsertionPointToStart(guard.thenBlock());
  }
  space.inlineIteration(b, number, bound);
}

/// Checks the form that Schedule promises, for those who run this stage alone.
static WalkResult verifyPlace(scf::ForallOp forall) {
  Level around = getLevelAround(forall);
  std::optional<Level> level = getMappedLevel(forall);
  if (around == Level::Host
          ? level != Level::Block || !forall->hasAttr(kThreadsAttrName)
          : level <= around)
    return forall.emitError("this forall has no place on the GPU yet; run "
                            "raddle-assign-mapping first");
  if (forall.getNumResults() > 0)
    return forall.emitError("this forall must be bufferized first");
  if (forall->hasAttr(kCoresidentAttrName) &&
      (forall.getNumOperands() > 0 ||
       getIterationBound(forall) != getTeamSize(forall)))
    return forall.emitError("a coresident forall must have one iteration for "
                            "each of the ")
           << getTeamSize(forall) << " members of its team";
  return WalkResult::advance();
}

namespace {
struct DistributeForallsPass
    : raddle::impl::DistributeForallsPassBase<DistributeForallsPass> {
  void runOnOperation() override {
    if (getOperation()->walk(verifyPlace).wasInterrupted())
      return signalPassFailure();
    for (scf::ForallOp grid : getChildForalls(getOperation()))
      grid.getBody()->walk(distribute);
  }
};
} // namespace
