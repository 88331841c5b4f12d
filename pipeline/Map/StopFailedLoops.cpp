//===- StopFailedLoops.cpp - A failed check ends its team's loops ---------===//
//
// Needs:      mapped foralls whose leaders are elected.
// Guarantees: no scf.while of a block or a warp goes on after one of its
// threads
//             has failed a check. That thread is gone, and the rest might wait
//             forever for what it should have written.
// Method:     the team gets a flag, which a thread raises before it fails, and
//             which each trip checks. The first failure is the one reported.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Map/Passes.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_STOPFAILEDLOOPSPASS
#include "pipeline/Map/Passes.h.inc"
} // namespace raddle

static void stopFailedLoops(scf::ForallOp team) {
  std::optional<Level> level = getMappedLevel(team);
  if (level == Level::Thread)
    return;
  SmallVector<scf::WhileOp> loops;
  SmallVector<cf::AssertOp> checks;
  team.walk([&](Operation *op) {
    if (auto loop = dyn_cast<scf::WhileOp>(op);
        loop && op->getParentOfType<scf::ForallOp>() == team)
      loops.push_back(loop);
    if (auto check = dyn_cast<cf::AssertOp>(op);
        check && op->getParentOfType<scf::ForallOp>() != team)
      checks.push_back(check);
  });
  if (loops.empty() || checks.empty())
    return;

  IndexBuilder b(&team.getBody()->front());
  Value zero = arith::ConstantIntOp::create(b, 0, 32);
  Value one = arith::ConstantIntOp::create(b, 1, 32);
  Value flag = memref::AllocOp::create(b, MemRefType::get({}, b.getI32Type()));
  b.enterForall(b.constant(1), Level::Thread, level == Level::Warp);
  memref::StoreOp::create(b, zero, flag, ValueRange());

  for (cf::AssertOp check : checks) {
    b.setInsertionPoint(check);
    auto branch = scf::IfOp::create(b, check.getArg(), /*withElseRegion=*/true);
    b.setInsertionPointToStart(branch.elseBlock());
    memref::AtomicRMWOp::create(b, arith::AtomicRMWKind::ori, one, flag,
                                ValueRange());
  }
  for (scf::WhileOp loop : loops) {
    b.setInsertionPoint(loop.getConditionOp());
    b.setLoc(loop.getLoc());
    Value raised = memref::LoadOp::create(b, flag, ValueRange());
    b.check(arith::CmpIOp::create(b, arith::CmpIPredicate::eq, raised, zero),
            "a check failed in another thread");
  }
}

namespace {
struct StopFailedLoopsPass
    : raddle::impl::StopFailedLoopsPassBase<StopFailedLoopsPass> {
  void runOnOperation() override { getOperation()->walk(stopFailedLoops); }
};
} // namespace
