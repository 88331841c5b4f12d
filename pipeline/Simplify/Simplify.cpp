//===- Simplify.cpp - Fold, merge and drop --------------------------------===//
//
// Needs:      nothing.
// Guarantees: the same results and effects from fewer ops.
// Method:     a sweep visits each op once, in order, with a table of the ops
//             that dominate it; then dead code goes. What a loop learns about
//             its own arguments helps its body only in the next sweep, so there
//             are a few. Upstream's greedy driver is not used: it moves tensor
//             constants out of fusions, and walks up the nest for every op.
//
//===----------------------------------------------------------------------===//

#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "pipeline/Simplify/Passes.h"
#include "pipeline/Simplify/Rewrites.h"

#include <unordered_map>

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_SIMPLIFYPASS
#include "pipeline/Simplify/Passes.h.inc"
} // namespace raddle

static constexpr unsigned kMaxSweeps = 6;

static bool hasTensor(TypeRange types) {
  return llvm::any_of(types, llvm::IsaPred<TensorType>);
}

/// Returns true if two ops that equal `op` should become one.
static bool isMergeable(Operation *op) {
  if (op->getNumResults() == 0 || isa<FusionOp>(op) ||
      (op->getNumRegions() != 0 && !isa<linalg::LinalgOp>(op)) ||
      !isMemoryEffectFree(op))
    return false;
  if (!hasTensor(op->getResultTypes()))
    return true;
  if (auto destinationStyle = dyn_cast<DestinationStyleOpInterface>(op))
    return hasTensor(ValueRange(destinationStyle.getDpsInputs()).getTypes());
  return hasTensor(op->getOperandTypes());
}

/// Hashes an op, and enough of its body to tell most bodies apart.
static size_t hashOp(Operation *op) {
  llvm::hash_code hash = OperationEquivalence::computeHash(
      op, OperationEquivalence::directHashValue,
      OperationEquivalence::ignoreHashValue,
      OperationEquivalence::IgnoreLocations);
  for (Region &region : op->getRegions()) {
    for (Operation &nested : region.getOps()) {
      hash = llvm::hash_combine(hash, nested.getName());
      for (Value operand : nested.getOperands())
        if (operand.getParentRegion() != &region)
          hash = llvm::hash_combine(hash, operand);
    }
  }
  return hash;
}

/// Returns a simpler value for the one result of `op`, where no folder has it.
static Value rewriteScalar(RewriterBase &rewriter, Operation *op) {
  if (auto negation = dyn_cast<arith::XOrIOp>(op)) {
    auto compare = negation.getLhs().getDefiningOp<arith::CmpIOp>();
    if (compare && compare.getType().isInteger(1) &&
        matchPattern(negation.getRhs(), m_One()))
      return arith::CmpIOp::create(
          rewriter, compare.getLoc(),
          arith::invertPredicate(compare.getPredicate()), compare.getLhs(),
          compare.getRhs());
  }
  if (auto select = dyn_cast<arith::SelectOp>(op)) {
    if (select.getType().isInteger(1) &&
        matchPattern(select.getTrueValue(), m_Zero()) &&
        matchPattern(select.getFalseValue(), m_One()))
      return arith::XOrIOp::create(rewriter, op->getLoc(),
                                   select.getCondition(),
                                   select.getFalseValue());
  }
  // Upstream folds only what needs no rounding.
  if (auto rounding = dyn_cast<arith::TruncFOp>(op)) {
    auto type = dyn_cast<FloatType>(rounding.getType());
    APFloat value(0.0);
    if (type && !rounding.getRoundingmode() &&
        matchPattern(rounding.getIn(), m_ConstantFloat(&value))) {
      bool isInexact = false;
      value.convert(type.getFloatSemantics(), APFloat::rmNearestTiesToEven,
                    &isInexact);
      return arith::ConstantFloatOp::create(rewriter, op->getLoc(), type,
                                            value);
    }
  }
  return nullptr;
}

namespace {
/// One visit to the ops of a region that is isolated from above.
class Sweep {
public:
  explicit Sweep(Region &region)
      : rewriter(region.getContext()), entry(region.front()) {}

  bool run() {
    visitRegion(*entry.getParent());
    return changed;
  }

private:
  void visitRegion(Region &region);
  void visitBlock(Block &block);
  bool visitOp(Operation *op);
  bool fold(Operation *op);
  void gatherConstant(Operation *op);
  void merge(Operation *op);
  void forgetSince(size_t depth);

  IRRewriter rewriter;
  Block &entry;
  bool changed = false;

  DenseMap<std::pair<Attribute, Type>, Operation *> constants;
  Operation *lastConstant = nullptr;

  /// The ops that dominate the current one. They are filed under the hash they
  /// had when visited, since in a graph their operands may change later.
  std::unordered_map<size_t, SmallVector<Operation *, 1>> available;
  SmallVector<size_t> history;
};
} // namespace

static bool sweepRegions(Operation *op) {
  bool changed = false;
  for (Region &region : op->getRegions())
    if (!region.empty())
      changed |= Sweep(region).run();
  return changed;
}

void Sweep::forgetSince(size_t depth) {
  while (history.size() > depth)
    available[history.pop_back_val()].pop_back();
}

void Sweep::visitRegion(Region &region) {
  size_t outside = history.size();
  for (Block &block : region) {
    size_t depth = history.size();
    visitBlock(block);
    if (!block.isEntryBlock())
      forgetSince(depth);
  }
  forgetSince(outside);
}

void Sweep::visitBlock(Block &block) {
  for (Operation *op = block.empty() ? nullptr : &block.front(); op;) {
    Operation *previous = op->getPrevNode(), *next = op->getNextNode();
    if (visitOp(op)) {
      changed = true;
      if (previous)
        next = previous->getNextNode();
      else
        next = block.empty() ? nullptr : &block.front();
    }
    op = next;
  }
}

/// Returns true if `op` gave way to other ops, which are to be visited next.
bool Sweep::visitOp(Operation *op) {
  rewriter.setInsertionPoint(op);
  if (op->hasTrait<OpTrait::ConstantLike>()) {
    if (!hasTensor(op->getResultTypes()))
      gatherConstant(op);
    return false;
  }
  if (op->hasTrait<OpTrait::IsIsolatedFromAbove>()) {
    changed |= sweepRegions(op);
    return false;
  }
  if (auto check = dyn_cast<cf::AssertOp>(op);
      check && matchPattern(check.getArg(), m_One())) {
    op->erase();
    return true;
  }
  if (fold(op) || resolveControlFlow(rewriter, op))
    return true;

  for (Region &region : op->getRegions())
    visitRegion(region);
  changed |= bypassControlFlow(rewriter, op);
  merge(op);
  return false;
}

bool Sweep::fold(Operation *op) {
  if (Value simpler = rewriteScalar(rewriter, op)) {
    rewriter.replaceOp(op, simpler);
    return true;
  }
  SmallVector<OpFoldResult> folded;
  while (succeeded(op->fold(folded)) && folded.empty())
    changed = true;
  if (folded.empty())
    return false;

  SmallVector<Value> values;
  for (auto [result, type] : llvm::zip_equal(folded, op->getResultTypes())) {
    auto value = dyn_cast<Value>(result);
    if (!value) {
      Operation *constant = op->getDialect()->materializeConstant(
          rewriter, cast<Attribute>(result), type, op->getLoc());
      if (!constant)
        return false;
      value = constant->getResult(0);
    }
    // In a graph or a dead block, an op can fold to itself.
    if (value.getDefiningOp() == op || value.getType() != type)
      return false;
    values.push_back(value);
  }
  rewriter.replaceOp(op, values);
  return true;
}

void Sweep::gatherConstant(Operation *op) {
  Attribute value;
  matchPattern(op, m_Constant(&value));
  auto [known, isNew] =
      constants.try_emplace({value, op->getResult(0).getType()}, op);
  if (!isNew) {
    if (known->second != op)
      rewriter.replaceOp(op, known->second);
    return;
  }
  if (lastConstant)
    op->moveAfter(lastConstant);
  else if (op != &entry.front())
    op->moveBefore(&entry.front());
  lastConstant = op;
}

void Sweep::merge(Operation *op) {
  if (!isMergeable(op))
    return;
  size_t hash = hashOp(op);
  SmallVector<Operation *, 1> &candidates = available[hash];
  for (Operation *candidate : candidates) {
    if (candidate == op)
      return;
    if (OperationEquivalence::isEquivalentTo(
            candidate, op, OperationEquivalence::IgnoreLocations)) {
      rewriter.replaceOp(op, candidate);
      changed = true;
      return;
    }
  }
  candidates.push_back(op);
  history.push_back(hash);
}

void raddle::simplify(Operation *op) {
  for (unsigned sweep = 0; sweep < kMaxSweeps; ++sweep) {
    bool changed = sweepRegions(op);
    changed |= eraseDeadCode(op);
    if (!changed)
      return;
  }
}

namespace {
struct SimplifyPass : raddle::impl::SimplifyPassBase<SimplifyPass> {
  void runOnOperation() override { simplify(getOperation()); }
};
} // namespace
