//===- DeadCode.cpp - Mark and sweep --------------------------------------===//
//
// Everything is dead until an effect is seen to depend on it. Marks follow each
// result and argument of an scf op to its own sources, so a value that only
// feeds itself around a loop, or a flag that nested branches only hand on, goes
// in one pass.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "pipeline/Simplify/Rewrites.h"
#include "llvm/ADT/BitVector.h"

using namespace mlir;

/// Returns true for the ops whose results and arguments die one by one.
static bool isSeparable(Operation *op) {
  return isa<scf::IfOp, scf::IndexSwitchOp, scf::ForOp, scf::WhileOp>(op);
}

/// Returns true if `op` itself, its regions aside, has to stay.
static bool isRoot(Operation *op) {
  if (op->hasTrait<OpTrait::IsTerminator>() ||
      isa<scf::InParallelOp>(op->getParentOp()))
    return false;
  if (op->getNumRegions() == 0)
    return !wouldOpBeTriviallyDead(op);
  auto interface = dyn_cast<MemoryEffectOpInterface>(op);
  if (!interface)
    return !op->hasTrait<OpTrait::HasRecursiveMemoryEffects>();
  return !interface.hasNoEffect() &&
         !interface.onlyHasEffect<MemoryEffects::Read>();
}

namespace {
class DeadCode {
public:
  explicit DeadCode(Operation *root) : root(root) {}
  bool erase();

private:
  void mark(Operation *op) {
    if (liveOps.insert(op).second)
      pendingOps.push_back(op);
  }
  void mark(ValueRange values) {
    for (Value value : values)
      if (liveValues.insert(value).second)
        pendingValues.push_back(value);
  }
  void follow(Operation *op);
  void follow(Value value);
  void propagate();

  BitVector findDead(ValueRange values) const;
  void collectDead(Operation *parent);

  Operation *root;
  DenseSet<Operation *> liveOps;
  DenseSet<Value> liveValues;
  SmallVector<Operation *> pendingOps;
  SmallVector<Value> pendingValues;
  SmallVector<Operation *> deadOps, separableOps;
};
} // namespace

void DeadCode::follow(Operation *op) {
  if (op != root) {
    mark(op->getParentOp());
    if (auto loop = dyn_cast<scf::WhileOp>(op))
      mark(loop.getConditionOp().getCondition());
    else if (auto loop = dyn_cast<scf::ForOp>(op))
      mark({loop.getLowerBound(), loop.getUpperBound(), loop.getStep()});
    else
      mark(op->getOperands());
    if (isSeparable(op))
      return;
  }
  for (Region &region : op->getRegions()) {
    for (Block &block : region) {
      if (isa<scf::InParallelOp>(op))
        for (Operation &insertion : block)
          mark(&insertion);
      else if (block.mightHaveTerminator())
        mark(&block.back());
    }
  }
}

void DeadCode::follow(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  Operation *op =
      argument ? argument.getOwner()->getParentOp() : value.getDefiningOp();
  mark(op);
  if (!isSeparable(op))
    return;
  unsigned index = argument ? argument.getArgNumber()
                            : cast<OpResult>(value).getResultNumber();

  if (auto loop = dyn_cast<scf::ForOp>(op)) {
    if (argument && index-- == 0)
      return;
    mark({loop.getInitArgs()[index], loop.getRegionIterArg(index),
          loop.getYieldedValues()[index], loop.getResult(index)});
  } else if (auto loop = dyn_cast<scf::WhileOp>(op)) {
    if (argument && argument.getOwner() == loop.getBeforeBody())
      mark({loop.getInits()[index], loop.getYieldedValues()[index]});
    else
      mark({loop.getConditionOp().getArgs()[index],
            loop.getAfterArguments()[index], loop.getResult(index)});
  } else {
    for (Region &region : op->getRegions())
      mark(region.front().back().getOperand(index));
  }
}

void DeadCode::propagate() {
  while (!pendingOps.empty() || !pendingValues.empty()) {
    if (pendingOps.empty())
      follow(pendingValues.pop_back_val());
    else
      follow(pendingOps.pop_back_val());
  }
}

BitVector DeadCode::findDead(ValueRange values) const {
  BitVector dead(values.size());
  for (auto [index, value] : llvm::enumerate(values))
    dead[index] = !liveValues.contains(value);
  return dead;
}

void DeadCode::collectDead(Operation *parent) {
  for (Region &region : parent->getRegions()) {
    for (Operation &op : region.getOps()) {
      if (op.hasTrait<OpTrait::IsTerminator>() && isSeparable(parent))
        continue;
      if (!liveOps.contains(&op)) {
        deadOps.push_back(&op);
        continue;
      }
      collectDead(&op);
      if (isSeparable(&op))
        separableOps.push_back(&op);
    }
  }
}

bool DeadCode::erase() {
  mark(root);
  root->walk([&](Operation *op) {
    if (op != root && isRoot(op))
      mark(op);
  });
  propagate();

  collectDead(root);
  for (Operation *op : separableOps)
    raddle::cutEdges(op,
                     [&](Value value) { return !liveValues.contains(value); });
  for (Operation *op : deadOps)
    op->dropAllReferences();
  for (Operation *op : deadOps)
    op->erase();

  bool changed = !deadOps.empty();
  SmallVector<std::pair<Operation *, BitVector>> deadResults;
  for (Operation *op : separableOps) {
    for (Region &region : op->getRegions()) {
      if (region.empty())
        continue;
      BitVector dead = findDead(region.getArguments());
      if (isa<scf::ForOp>(op))
        dead.reset(0);
      region.front().eraseArguments(dead);
      changed |= dead.any();
    }
    if (BitVector dead = findDead(op->getResults()); dead.any())
      deadResults.emplace_back(op, std::move(dead));
  }
  IRRewriter rewriter(root->getContext());
  for (auto &[op, dead] : deadResults)
    rewriter.eraseOpResults(op, dead);
  return changed || !deadResults.empty();
}

bool raddle::eraseDeadCode(Operation *root) { return DeadCode(root).erase(); }
