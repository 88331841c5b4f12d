//===- TidyBranches.cpp - Remove what needs no structure ------------------===//
//
// Each block, argument and exit that goes here is a flag or a carried value
// that the structured code will not have.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/RegionGraphTraits.h"
#include "mlir/Transforms/RegionUtils.h"
#include "pipeline/Structurize/Branches.h"
#include "llvm/ADT/PostOrderIterator.h"

#include <set>

using namespace mlir;
using namespace raddle;

static SuccessorOperands getMutableEdgeOperands(BlockOperand &edge) {
  return cast<BranchOpInterface>(edge.getOwner())
      .getSuccessorOperands(edge.getOperandNumber());
}

OperandRange raddle::getEdgeOperands(BlockOperand &edge) {
  return getMutableEdgeOperands(edge).getForwardedOperands();
}

static SmallVector<Block *> getPostOrder(Region &region) {
  return llvm::to_vector(llvm::post_order(&region.front()));
}

/// Returns the value that leads along an edge of a switch but its default.
static APInt getCase(cf::SwitchOp op, BlockOperand &edge) {
  return op.getCaseValues()->getValues<APInt>()[edge.getOperandNumber() - 1];
}

/// Replaces a terminator by one with only the edges `kept`, of which the first
/// also takes the place of the others.
static void keepEdges(Operation *end, ArrayRef<BlockOperand *> kept) {
  OpBuilder builder(end);
  if (kept.empty()) {
    ub::UnreachableOp::create(builder, end->getLoc());
  } else if (kept.size() == 1) {
    cf::BranchOp::create(builder, end->getLoc(), kept[0]->get(),
                         getEdgeOperands(*kept[0]));
  } else {
    auto op = cast<cf::SwitchOp>(end);
    SmallVector<APInt> cases;
    SmallVector<Block *> targets;
    SmallVector<ValueRange> operands;
    for (BlockOperand *edge : kept.drop_front()) {
      cases.push_back(getCase(op, *edge));
      targets.push_back(edge->get());
      operands.push_back(getEdgeOperands(*edge));
    }
    cf::SwitchOp::create(builder, op.getLoc(), op.getFlag(), kept[0]->get(),
                         getEdgeOperands(*kept[0]), cases, targets, operands);
  }
  end->erase();
}

/// Of the cases with one value, only the first can be taken.
static void dropRepeatedCases(cf::SwitchOp op) {
  std::set<int64_t> seen;
  SmallVector<BlockOperand *> kept;
  for (BlockOperand &edge : op->getBlockOperands())
    if (kept.empty() || seen.insert(getCase(op, edge).getSExtValue()).second)
      kept.push_back(&edge);
  if (kept.size() == 1 || kept.size() != op->getNumSuccessors())
    keepEdges(op, kept);
}

//===----------------------------------------------------------------------===//
// Traps
//===----------------------------------------------------------------------===//

static bool alwaysFails(Operation *op) {
  auto check = dyn_cast_if_present<cf::AssertOp>(op);
  return check && matchPattern(check.getArg(), m_Zero());
}

/// Returns true if `block` fails the call, and can be put where it is branched
/// to without copying any work.
static bool isTrap(Block *block) {
  return isa<ub::UnreachableOp>(block->getTerminator()) &&
         (block->hasOneUse() ||
          llvm::all_of(block->without_terminator(),
                       llvm::IsaPred<cf::AssertOp, arith::ConstantOp>));
}

/// Returns the condition on which control does not go along `edge`.
static Value createAvoided(OpBuilder &builder, BlockOperand &edge) {
  Location loc = edge.getOwner()->getLoc();
  bool isFirst = edge.getOperandNumber() == 0;
  if (auto op = dyn_cast<cf::CondBranchOp>(edge.getOwner()))
    return isFirst ? createNot(builder, loc, op.getCondition())
                   : op.getCondition();

  Value avoided = arith::ConstantIntOp::create(builder, loc, 0, 1);
  auto op = dyn_cast<cf::SwitchOp>(edge.getOwner());
  if (!op)
    return avoided;
  auto compare = [&](arith::CmpIPredicate predicate, BlockOperand &other) {
    Value key = arith::ConstantIntOp::create(
        builder, loc, op.getFlag().getType(), getCase(op, other));
    return arith::CmpIOp::create(builder, loc, predicate, op.getFlag(), key);
  };
  if (!isFirst)
    return compare(arith::CmpIPredicate::ne, edge);
  for (BlockOperand &other : op->getBlockOperands().drop_front())
    avoided = arith::OrIOp::create(builder, loc, avoided,
                                   compare(arith::CmpIPredicate::eq, other));
  return avoided;
}

/// Runs the trap that `edge` leads to before the branch, if it would be taken.
static void inlineTrap(BlockOperand &edge) {
  Block *trap = edge.get();
  OpBuilder builder(edge.getOwner());
  Value avoided = createAvoided(builder, edge);
  Operation *first = &trap->front();
  while (isa<arith::ConstantOp>(first))
    first = first->getNextNode();
  if (alwaysFails(first)) {
    builder.clone(*first)->setOperand(0, avoided);
    return;
  }

  Location loc = edge.getOwner()->getLoc();
  auto guard = scf::IfOp::create(builder, loc, createNot(builder, loc, avoided),
                                 /*withElseRegion=*/false);
  builder.setInsertionPointToStart(guard.thenBlock());
  IRMapping mapping;
  mapping.map(trap->getArguments(), getEdgeOperands(edge));
  for (Operation &op : trap->without_terminator())
    builder.clone(op, mapping);
}

/// A trap is no exit: a loop with a check in it can still be a counted one.
static void inlineTraps(Region &region) {
  for (Block *block : getPostOrder(region)) {
    Operation *end = block->getTerminator();
    if (isa<ub::UnreachableOp>(end) && !alwaysFails(end->getPrevNode())) {
      OpBuilder builder(end);
      Value never = arith::ConstantIntOp::create(builder, end->getLoc(), 0, 1);
      cf::AssertOp::create(builder, end->getLoc(), never,
                           "reached code that is marked unreachable");
    }
    SmallVector<BlockOperand *> kept;
    for (BlockOperand &edge : end->getBlockOperands()) {
      if (isTrap(edge.get()))
        inlineTrap(edge);
      else
        kept.push_back(&edge);
    }
    if (kept.size() != end->getNumSuccessors())
      keepEdges(end, kept);
  }
}

//===----------------------------------------------------------------------===//
// Returns, arguments and straight lines
//===----------------------------------------------------------------------===//

static Block *mergeReturns(Region &region) {
  Operation *parent = region.getParentOp();
  auto function = dyn_cast<func::FuncOp>(parent);
  TypeRange types = function ? TypeRange(function.getResultTypes())
                             : TypeRange(parent->getResultTypes());
  Location loc = parent->getLoc();
  OpBuilder builder(parent->getContext());
  Block *exit = builder.createBlock(&region, region.end(), types,
                                    SmallVector<Location>(types.size(), loc));
  for (Block &block : llvm::drop_end(region)) {
    Operation *end = block.getTerminator();
    if (!isa<func::ReturnOp, scf::YieldOp>(end))
      continue;
    loc = end->getLoc();
    builder.setInsertionPoint(end);
    cf::BranchOp::create(builder, loc, exit, end->getOperands());
    end->erase();
  }
  builder.setInsertionPointToEnd(exit);
  if (function)
    func::ReturnOp::create(builder, loc, exit->getArguments());
  else
    scf::YieldOp::create(builder, loc, exit->getArguments());
  return exit;
}

/// Erases the arguments that are unused, or are given only one value.
static bool eraseTrivialArguments(Block *block) {
  unsigned before = block->getNumArguments();
  for (unsigned index : llvm::reverse(llvm::seq(before))) {
    Value argument = block->getArgument(index);
    llvm::SmallSetVector<Value, 2> sources;
    for (BlockOperand &edge : block->getUses())
      sources.insert(getEdgeOperands(edge)[index]);
    sources.remove(argument);
    if (sources.size() == 1)
      argument.replaceAllUsesWith(sources.front());
    if (!argument.use_empty())
      continue;
    for (BlockOperand &edge : block->getUses())
      getMutableEdgeOperands(edge).erase(index);
    block->eraseArgument(index);
  }
  return block->getNumArguments() != before;
}

/// Erases `block` if it only continues its one predecessor, or only branches.
static bool eraseLink(Block *block) {
  if (!block->hasOneUse() || block->getNumArguments() != 0)
    return false;
  BlockOperand &edge = *block->use_begin();
  Operation *from = edge.getOwner();
  if (isa<cf::BranchOp>(from)) {
    Block *predecessor = from->getBlock();
    from->erase();
    predecessor->getOperations().splice(predecessor->end(),
                                        block->getOperations());
  } else if (auto onward = dyn_cast<cf::BranchOp>(block->front())) {
    edge.set(onward.getDest());
    getMutableEdgeOperands(edge).append(onward.getDestOperands());
  } else {
    return false;
  }
  block->erase();
  return true;
}

void raddle::tidyBranches(Region &region) {
  IRRewriter rewriter(region.getContext());
  for (Block &block : region)
    if (auto op = dyn_cast<cf::SwitchOp>(block.getTerminator()))
      dropRepeatedCases(op);
  (void)eraseUnreachableBlocks(rewriter, region);
  inlineTraps(region);
  (void)eraseUnreachableBlocks(rewriter, region);

  Block *exit = mergeReturns(region);
  for (bool changed = true; changed;) {
    changed = false;
    SmallVector<Block *> blocks = getPostOrder(region);
    for (Block *block : llvm::reverse(blocks)) {
      if (block == exit || block->isEntryBlock())
        continue;
      changed |= eraseTrivialArguments(block);
      changed |= eraseLink(block);
    }
  }
}
