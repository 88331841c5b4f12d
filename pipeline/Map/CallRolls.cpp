//===- CallRolls.cpp - A failed check ends its team -----------------------===//
//
// A thread that fails a check exits, and leaves garbage where its results
// should be. Others must not go on with that: an index in it was perhaps proved
// in range, and a loop on it may never end.
//
// Needs:      mapped foralls with their barriers.
// Guarantees: no thread passes a barrier, a shuffle or a matrix instruction
//             that it shares with one that has failed, nor the test of their
//             team's scf.while.
// Method:     follow the code, and note whether the warp or the block may lack
//             a thread since it last counted. Its next barrier is then a roll
//             call, and one is added where no barrier is.
//
//===----------------------------------------------------------------------===//

#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Analysis/RollCalls.h"
#include "pipeline/Map/Accesses.h"
#include "pipeline/Map/Passes.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_CALLROLLSPASS
#include "pipeline/Map/Passes.h.inc"
} // namespace raddle

namespace {
/// Which teams may lack a thread. If a warp does, so does its block.
enum class Lacking { None, Block, Warp };

class RollCaller {
public:
  explicit RollCaller(scf::ForallOp grid);

  Lacking visit(Operation *op, Lacking lacking);

private:
  /// What each check, and the checks in each op, may leave lacking.
  DenseMap<Operation *, Lacking> losses;
};

struct CallRollsPass : raddle::impl::CallRollsPassBase<CallRollsPass> {
  void runOnOperation() override {
    for (scf::ForallOp grid : getChildForalls(getOperation()))
      RollCaller(grid).visit(grid, Lacking::None);
  }
};
} // namespace

/// All threads of a team fail a check of the team together.
RollCaller::RollCaller(scf::ForallOp grid) {
  grid.walk([&](cf::AssertOp check) {
    Level level = getLevelAround(check);
    Lacking loss = level == Level::Thread ? Lacking::Warp
                   : level == Level::Warp ? Lacking::Block
                                          : Lacking::None;
    for (Operation *op = check; op != grid && losses.lookup(op) < loss;
         op = op->getParentOp())
      losses[op] = loss;
  });
}

/// Returns the threads that must all be there for `op`.
static Scope getScope(Operation *op) {
  if (needsAllLanes(op))
    return Scope::Warp;
  if (!isa<scf::ConditionOp>(op))
    return getBarrierScope(op);
  Level level = getLevelAround(op);
  return level == Level::Block  ? Scope::Block
         : level == Level::Warp ? Scope::Warp
                                : Scope::None;
}

static void callRoll(Operation *op, Scope scope) {
  IndexBuilder b(op);
  if (getBarrierScope(op) == Scope::None && scope == Scope::Block)
    op = gpu::BarrierOp::create(b);
  if (getBarrierScope(op) == Scope::None)
    op = NVVM::SyncWarpOp::create(b, arith::ConstantIntOp::create(b, -1, 32));
  op->setAttr(kRollCallAttrName, b.getUnitAttr());
}

/// Returns what may be lacking after `op`.
Lacking RollCaller::visit(Operation *op, Lacking lacking) {
  Scope scope = getScope(op);
  if ((scope == Scope::Block && lacking != Lacking::None) ||
      (scope == Scope::Warp && lacking == Lacking::Warp)) {
    callRoll(op, scope);
    return scope == Scope::Block ? Lacking::None : Lacking::Block;
  }
  // A trip follows the checks of the one before.
  if (isa<cf::AssertOp>(op) ||
      (isa<LoopLikeOpInterface>(op) && !op->hasAttr(kCoresidentAttrName)))
    lacking = std::max(lacking, losses.lookup(op));

  Lacking after = lacking;
  for (Region &region : op->getRegions()) {
    Lacking here = lacking;
    for (Operation &inner : region.getOps())
      here = visit(&inner, here);
    after = std::max(after, here);
  }
  return after;
}
