//===- ElectLeaders.cpp - One thread writes for its team ------------------===//
//
// Needs:      mapped foralls on buffers.
// Guarantees: code that a whole block or warp runs writes no memory, so it is
//             uniform once its loads are ordered by barriers.
// Method:     read each block backwards. A write starts a run, which takes in
//             further writes and the ops that nothing else uses, and becomes a
//             forall of one iteration. A loop of scalar updates thus needs no
//             barrier inside.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Map/Accesses.h"
#include "pipeline/Map/Passes.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_ELECTLEADERSPASS
#include "pipeline/Map/Passes.h.inc"
} // namespace raddle

static bool writes(Operation *root) {
  return root
      ->walk([](Operation *op) {
        return llvm::any_of(getAccesses(op), std::mem_fn(&Access::writes))
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

/// Returns true if every thread of the team must run `root`.
static bool needsTeam(Operation *root) {
  if (llvm::any_of(root->getResultTypes(), llvm::IsaPred<BaseMemRefType>))
    return root->getNumRegions() > 0;
  return root
      ->walk<WalkOrder::PreOrder>([](Operation *op) {
        return isa<scf::ForallOp>(op) || getBarrierScope(op) != Scope::None
                   ? WalkResult::interrupt()
                   : WalkResult::advance();
      })
      .wasInterrupted();
}

namespace {
/// Ops of one block that the leader will run, the last one first.
class Run {
public:
  explicit Run(Level team) : team(team) {}

  bool isOpen() const { return !ops.empty(); }
  void add(Operation *op) { ops.insert(op); }

  bool holdsAllUsersOf(Operation *op) const {
    return llvm::all_of(op->getUsers(), [&](Operation *user) {
      return ops.contains(op->getBlock()->findAncestorOpInBlock(*user));
    });
  }

  /// Moves the ops into a forall that stands where the last one did.
  void close() {
    if (!isOpen())
      return;
    Operation *last = ops.front();
    IndexBuilder b(last);
    scf::ForallOp leader =
        enterForall(b, b.constant(1), Level::Thread, team == Level::Warp);
    for (Operation *op : llvm::reverse(ops))
      op->moveBefore(leader.getTerminator());
    for (Value result : last->getResults())
      if (!result.use_empty())
        broadcast(result, leader);
    ops.clear();
  }

private:
  static void broadcast(Value value, scf::ForallOp leader) {
    IndexBuilder b(leader);
    Value cell =
        memref::AllocOp::create(b, MemRefType::get({}, value.getType()));
    b.setInsertionPointAfter(leader);
    value.replaceAllUsesWith(memref::LoadOp::create(b, cell, ValueRange()));
    b.setInsertionPoint(leader.getTerminator());
    memref::StoreOp::create(b, value, cell, ValueRange());
  }

  Level team;
  SetVector<Operation *> ops;
};
} // namespace

static void electLeaders(Block &block, Level team) {
  Run run(team);
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(
           llvm::reverse(block.without_terminator())))) {
    if (needsTeam(op)) {
      run.close();
      auto forall = dyn_cast<scf::ForallOp>(op);
      if (forall && getMappedLevel(forall) != Level::Warp)
        continue;
      for (Region &region : op->getRegions())
        for (Block &inner : region)
          electLeaders(inner, forall ? Level::Warp : team);
    } else if (writes(op)) {
      if (!run.holdsAllUsersOf(op))
        run.close();
      run.add(op);
    } else if (!isa<memref::AllocOp, memref::AllocaOp>(op)) {
      // A check stays with the team, all of which must stop if it fails.
      bool onlyReads = isMemoryEffectFree(op) || isa<memref::LoadOp>(op);
      if (onlyReads && !op->use_empty() && run.holdsAllUsersOf(op))
        run.add(op);
      else if (!isMemoryEffectFree(op))
        run.close();
    }
  }
  run.close();
}

namespace {
struct ElectLeadersPass : raddle::impl::ElectLeadersPassBase<ElectLeadersPass> {
  void runOnOperation() override {
    for (scf::ForallOp grid : getChildForalls(getOperation()))
      electLeaders(*grid.getBody(), Level::Block);
  }
};
} // namespace
