//===- RotateLoops.cpp - Move a loop's test to its top --------------------===//
//
// Needs:      structured control flow, simplified.
// Guarantees: no scf.while ends its first region with a branch on its own
//             condition. Each value is forwarded once.
// Method:     while { P; r = if %c { A } else { B }; condition(%c) r } do { C }
//             becomes while { P; condition(%c) } do { A; C }; B. Upstream's
//             pattern for this gives wrong values if `r` is forwarded twice.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"
#include "pipeline/Simplify/Passes.h"
#include "pipeline/Structurize/Loops.h"
#include "pipeline/Structurize/Passes.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_ROTATELOOPSPASS
#include "pipeline/Structurize/Passes.h.inc"
} // namespace raddle

static bool isNegationOf(Value a, Value b) {
  if (auto negation = a.getDefiningOp<arith::XOrIOp>())
    return negation.getLhs() == b && matchPattern(negation.getRhs(), m_One());
  auto first = a.getDefiningOp<arith::CmpIOp>();
  auto second = b.getDefiningOp<arith::CmpIOp>();
  return first && second && first.getLhs() == second.getLhs() &&
         first.getRhs() == second.getRhs() &&
         first.getPredicate() == arith::invertPredicate(second.getPredicate());
}

/// Returns the value of `condition` when `loop` goes on, if that decides it.
static std::optional<bool> getWhileRepeating(Value condition,
                                             scf::WhileOp loop) {
  Value repeats = loop.getConditionOp().getCondition();
  if (condition == repeats)
    return true;
  if (isNegationOf(condition, repeats) || isNegationOf(repeats, condition))
    return false;
  return std::nullopt;
}

/// Returns a branch on the loop's condition that may as well run after it.
static scf::IfOp findFinalBranch(scf::WhileOp loop) {
  Operation *test = loop.getConditionOp(), *op = test->getPrevNode();
  while (op && isScalarOp(op))
    op = op->getPrevNode();
  auto branch = dyn_cast_if_present<scf::IfOp>(op);
  if (!branch || !getWhileRepeating(branch.getCondition(), loop) ||
      llvm::any_of(op->getUsers(),
                   [&](Operation *user) { return user != test; }))
    return nullptr;
  return branch;
}

static Region &getArm(scf::IfOp branch, scf::WhileOp loop, bool repeats) {
  return *getWhileRepeating(branch.getCondition(), loop) == repeats
             ? branch.getThenRegion()
             : branch.getElseRegion();
}

/// Returns what `loop` forwards if it `repeats`, or if it does not.
static SmallVector<Value> getForwarded(scf::WhileOp loop, scf::IfOp branch,
                                       bool repeats) {
  SmallVector<Value> values = loop.getConditionOp().getArgs();
  for (Value &value : values) {
    if (branch && value.getDefiningOp() == branch)
      value = getArm(branch, loop, repeats)
                  .front()
                  .back()
                  .getOperand(cast<OpResult>(value).getResultNumber());
    else if (auto select = value.getDefiningOp<arith::SelectOp>())
      if (auto known = getWhileRepeating(select.getCondition(), loop))
        value =
            *known == repeats ? select.getTrueValue() : select.getFalseValue();
  }
  return values;
}

static bool rotate(scf::WhileOp loop) {
  scf::ConditionOp test = loop.getConditionOp();
  scf::IfOp branch = findFinalBranch(loop);
  SmallVector<Value> onward = getForwarded(loop, branch, /*repeats=*/true);
  SmallVector<Value> outward = getForwarded(loop, branch, /*repeats=*/false);
  if (!branch && onward == outward)
    return false;

  SetVector<Value> forwarded;
  forwarded.insert_range(onward);
  forwarded.insert_range(outward);
  if (branch)
    getUsedValuesDefinedAbove(branch->getRegions(), forwarded);
  forwarded.remove_if(
      [&](Value value) { return value.getParentBlock() != test->getBlock(); });

  IRRewriter rewriter(loop);
  TypeRange types = ValueRange(forwarded.getArrayRef()).getTypes();
  auto rotated =
      scf::WhileOp::create(rewriter, loop.getLoc(), types, loop.getInits());
  Block *after =
      rewriter.createBlock(&rotated.getAfter(), {}, types,
                           SmallVector<Location>(types.size(), loop.getLoc()));

  // Moves an arm to where it sees the forwarded values as `seen`.
  auto moveArm = [&](bool repeats, Block *block, Block::iterator position,
                     ValueRange seen, MutableArrayRef<Value> values) {
    Region *arm = branch ? &getArm(branch, loop, repeats) : nullptr;
    for (auto [from, to] : llvm::zip_equal(forwarded, seen)) {
      std::replace(values.begin(), values.end(), from, to);
      if (arm)
        replaceAllUsesInRegionWith(from, to, *arm);
    }
    if (arm && !arm->empty()) {
      arm->front().back().erase();
      rewriter.inlineBlockBefore(&arm->front(), block, position);
    }
  };
  moveArm(true, after, after->end(), after->getArguments(), onward);
  moveArm(false, loop->getBlock(), loop->getIterator(), rotated.getResults(),
          outward);
  rewriter.mergeBlocks(loop.getAfterBody(), after, onward);
  test.getArgsMutable().assign(forwarded.getArrayRef());
  if (branch)
    branch.erase();
  rotated.getBefore().takeBody(loop.getBefore());
  rewriter.replaceOp(loop, outward);
  return true;
}

namespace {
struct RotateLoopsPass : raddle::impl::RotateLoopsPassBase<RotateLoopsPass> {
  void runOnOperation() override {
    bool changed = false;
    getOperation()->walk([&](scf::WhileOp loop) { changed |= rotate(loop); });
    if (changed)
      simplify(getOperation());
  }
};
} // namespace
