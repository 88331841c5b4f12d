//===- ControlFlow.cpp - Simplifications of scf ops -----------------------===//
//
// Upstream has patterns for most of these, but only in one set with those that
// miscompile scf.while and scf.forall (see test/Simplify/upstream.mlir).
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/IR/Matchers.h"
#include "pipeline/Simplify/Rewrites.h"
#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/TypeSwitch.h"

#include <map>

using namespace mlir;

/// Replaces `op` by one run of `region`, and by what that passes on.
static bool replaceWithRegion(RewriterBase &rewriter, Operation *op,
                              Region &region, ValueRange arguments = {}) {
  SmallVector<Value> results;
  if (!region.empty()) {
    Operation *exit = region.front().getTerminator();
    rewriter.inlineBlockBefore(&region.front(), op, arguments);
    results = exit->getOperands().take_back(op->getNumResults());
    rewriter.eraseOp(exit);
  }
  rewriter.replaceOp(op, results);
  return true;
}

static bool resolve(RewriterBase &rewriter, scf::IfOp op) {
  std::optional<int64_t> condition = getConstantIntValue(op.getCondition());
  return condition && replaceWithRegion(rewriter, op,
                                        *condition ? op.getThenRegion()
                                                   : op.getElseRegion());
}

static bool resolve(RewriterBase &rewriter, scf::IndexSwitchOp op) {
  std::optional<int64_t> key = getConstantIntValue(op.getArg());
  if (!key)
    return false;
  for (auto [value, region] : llvm::zip(op.getCases(), op.getCaseRegions()))
    if (value == *key)
      return replaceWithRegion(rewriter, op, region);
  return replaceWithRegion(rewriter, op, op.getDefaultRegion());
}

static bool resolve(RewriterBase &rewriter, scf::ForOp op) {
  APInt lower, upper, step;
  if (!matchPattern(op.getLowerBound(), m_ConstantInt(&lower)) ||
      !matchPattern(op.getUpperBound(), m_ConstantInt(&upper)))
    return false;
  if (op.getUnsignedCmp() ? lower.uge(upper) : lower.sge(upper)) {
    rewriter.replaceOp(op, op.getInitArgs());
    return true;
  }
  if (!matchPattern(op.getStep(), m_ConstantInt(&step)) ||
      !step.isStrictlyPositive() || (upper - lower).ugt(step))
    return false;
  SmallVector<Value> arguments = {op.getLowerBound()};
  llvm::append_range(arguments, op.getInitArgs());
  return replaceWithRegion(rewriter, op, op.getRegion(), arguments);
}

static bool resolve(RewriterBase &rewriter, scf::WhileOp op) {
  return matchPattern(op.getConditionOp().getCondition(), m_Zero()) &&
         replaceWithRegion(rewriter, op, op.getBefore(), op.getInits());
}

bool raddle::resolveControlFlow(RewriterBase &rewriter, Operation *op) {
  return TypeSwitch<Operation *, bool>(op)
      .Case<scf::IfOp, scf::IndexSwitchOp, scf::ForOp, scf::WhileOp>(
          [&](auto typed) { return resolve(rewriter, typed); })
      .Default(false);
}

static bool redirect(Value from, Value to) {
  if (from == to || from.use_empty())
    return false;
  from.replaceAllUsesWith(to);
  return true;
}

/// Returns true if `value`, which a region of `op` yields, comes from outside.
static bool isFromOutside(Value value, Operation *op) {
  return value.getParentRegion()->getParentOp() != op;
}

/// Empties the arms of a branch that only chooses between a few cheap scalars,
/// which can then be selected.
static bool speculate(scf::IfOp op) {
  constexpr size_t kMaxOps = 4;
  SmallVector<Operation *> ops;
  for (Region &arm : op->getRegions()) {
    for (Operation &nested : arm.getOps()) {
      if (isa<scf::YieldOp>(nested))
        continue;
      if (ops.size() == kMaxOps ||
          !isa<arith::AddIOp, arith::SubIOp, arith::MulIOp, arith::AndIOp,
               arith::OrIOp, arith::XOrIOp, arith::CmpIOp, arith::AddFOp,
               arith::SubFOp, arith::MulFOp, arith::NegFOp, arith::CmpFOp,
               arith::SelectOp>(nested) ||
          !nested.getResult(0).getType().isIntOrIndexOrFloat())
        return false;
      ops.push_back(&nested);
    }
  }
  for (Operation *nested : ops)
    nested->moveBefore(op);
  return !ops.empty();
}

/// Handles an op that runs just one of its regions.
static bool bypassBranch(RewriterBase &rewriter, Operation *op) {
  auto branch = dyn_cast<scf::IfOp>(op);
  bool changed = branch && speculate(branch);
  std::map<SmallVector<const void *>, Value> firstWithSources;
  for (OpResult result : op->getResults()) {
    if (result.use_empty())
      continue;
    SmallVector<Value> sources, defined;
    for (Region &region : op->getRegions())
      sources.push_back(
          region.front().back().getOperand(result.getResultNumber()));
    llvm::copy_if(sources, std::back_inserter(defined), [](Value source) {
      return !source.getDefiningOp<ub::PoisonOp>();
    });
    auto isOutside = [&](Value source) { return isFromOutside(source, op); };

    if (!defined.empty() && llvm::all_equal(defined) && isOutside(defined[0])) {
      changed |= redirect(result, defined[0]);
      continue;
    }
    if (branch && result.getType().isIntOrIndexOrFloat() &&
        llvm::all_of(sources, isOutside)) {
      rewriter.setInsertionPoint(op);
      changed |= redirect(result, rewriter.createOrFold<arith::SelectOp>(
                                      op->getLoc(), branch.getCondition(),
                                      sources[0], sources[1]));
      continue;
    }
    auto key = llvm::map_to_vector<6>(sources, [](Value source) {
      return static_cast<const void *>(source.getAsOpaquePointer());
    });
    changed |= redirect(
        result, firstWithSources.try_emplace(key, result).first->second);
  }
  return changed;
}

static bool bypassFor(scf::ForOp op) {
  bool changed = false;
  DenseMap<std::pair<Value, Value>, unsigned> firstWithSources;
  for (auto [index, init, argument, result] : llvm::enumerate(
           op.getInitArgs(), op.getRegionIterArgs(), op.getResults())) {
    Value next = op.getYieldedValues()[index];
    if (next == argument || next == init) {
      changed |= redirect(argument, init);
      changed |= redirect(result, init);
      continue;
    }
    unsigned first =
        firstWithSources.try_emplace({init, next}, index).first->second;
    changed |= redirect(argument, op.getRegionIterArg(first));
    changed |= redirect(result, op.getResult(first));
  }
  return changed;
}

static bool bypassWhile(scf::WhileOp op) {
  bool changed = false;
  OperandRange forwarded = op.getConditionOp().getArgs();
  for (auto [init, argument, next] : llvm::zip_equal(
           op.getInits(), op.getBeforeArguments(), op.getYieldedValues())) {
    Value source = next;
    if (auto passed = dyn_cast<BlockArgument>(source);
        passed && passed.getOwner() == op.getAfterBody())
      source = forwarded[passed.getArgNumber()];
    if (source == argument || source == init)
      changed |= redirect(argument, init);
  }

  DenseMap<Value, unsigned> firstWithSource;
  for (auto [index, source, argument, result] :
       llvm::enumerate(forwarded, op.getAfterArguments(), op.getResults())) {
    bool outside = isFromOutside(source, op);
    unsigned first = firstWithSource.try_emplace(source, index).first->second;
    changed |=
        redirect(argument, outside ? source : op.getAfterArguments()[first]);
    changed |= redirect(result, outside ? source : op.getResult(first));
  }
  return changed;
}

bool raddle::bypassControlFlow(RewriterBase &rewriter, Operation *op) {
  if (isa<scf::IfOp, scf::IndexSwitchOp>(op))
    return bypassBranch(rewriter, op);
  if (auto loop = dyn_cast<scf::ForOp>(op))
    return bypassFor(loop);
  if (auto loop = dyn_cast<scf::WhileOp>(op))
    return bypassWhile(loop);
  return false;
}

void raddle::cutEdges(Operation *op, function_ref<bool(Value)> isDropped) {
  // The last operands of `from` are those that go to `targets`.
  auto cut = [&](Operation *from, ValueRange targets) {
    BitVector operands(from->getNumOperands() - targets.size());
    for (Value target : targets)
      operands.push_back(isDropped(target));
    from->eraseOperands(operands);
  };
  if (auto loop = dyn_cast<scf::WhileOp>(op)) {
    cut(op, loop.getBeforeArguments());
    cut(loop.getYieldOp(), loop.getBeforeArguments());
    cut(loop.getConditionOp(), op->getResults());
    return;
  }
  if (isa<scf::ForOp>(op))
    cut(op, op->getResults());
  for (Region &region : op->getRegions())
    for (Block &block : region)
      cut(&block.back(), op->getResults());
}
