//===- Timeline.cpp - What may still run after an op ----------------------===//

#include "pipeline/Bufferize/Timeline.h"

#include "dialects/Raddle.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::bufferize;

/// How deep an expression, and how many checks, are worth hoisting.
static constexpr unsigned kMaxHoistedDepth = 16;
static constexpr unsigned kMaxHoistedChecks = 256;

bool bufferize::isTensor(Value value) {
  return isa<TensorType>(value.getType());
}

bool bufferize::isBranch(Operation *op) {
  return isa<scf::IfOp, scf::IndexSwitchOp>(op);
}

bool bufferize::isLoop(Operation *op) {
  return isa<scf::ForOp, scf::WhileOp, scf::ForallOp>(op);
}

void bufferize::walkOutsideFusions(Operation *root,
                                   function_ref<void(Operation *)> visit) {
  root->walk<WalkOrder::PreOrder>([&](Operation *op) {
    bool descend = op->getNumRegions() != 0 && !isa<FusionOp>(op);
    if (op != root)
      visit(op);
    return descend ? WalkResult::advance() : WalkResult::skip();
  });
}

Timeline::Timeline(func::FuncOp function) {
  number(function.front(), nullptr, nullptr);
  spans[function] = {0, clock};
}

// Times are even, which leaves the odd ones to the ops that are adopted.
void Timeline::number(Block &block, Operation *loop, Operation *forall) {
  blocks[&block] = {loop, forall, {}};
  for (Operation &op : block) {
    unsigned first = clock += 2;
    auto fusion = dyn_cast<FusionOp>(op);
    for (OpOperand &operand : op.getOpOperands())
      if (isTensor(operand.get()) && !(fusion && fusion.isDpsInit(&operand)))
        uses[operand.get()].push_back({first, &operand});
    if (isa<cf::AssertOp>(op))
      blocks[&block].checks.emplace_back(first, &op);
    if (!fusion)
      for (Region &region : op.getRegions())
        for (Block &inner : region)
          number(inner, isLoop(&op) ? &op : loop,
                 isa<scf::ForallOp>(op) ? &op : forall);
    spans[&op] = {first, clock};
  }
}

void Timeline::adopt(Operation *op, Operation *next) {
  unsigned time = (spans.at(next).first - 1) | 1;
  spans[op] = {time, time};
}

void Timeline::move(Operation *op, Operation *next) {
  op->moveBefore(next);
  adopt(op, next);
  for (OpOperand &operand : op->getOpOperands()) {
    if (!isTensor(operand.get()))
      continue;
    llvm::erase_if(uses[operand.get()],
                   [&](Use use) { return use.operand == &operand; });
    redirect(operand, operand.get());
  }
}

void Timeline::redirect(OpOperand &operand, Value value) {
  operand.set(value);
  unsigned time = spans.at(operand.getOwner()).first;
  SmallVectorImpl<Use> &list = uses[value];
  list.insert(
      llvm::partition_point(list, [&](Use use) { return use.time <= time; }),
      {time, &operand});
}

bool Timeline::precedes(Operation *first, Operation *second) const {
  return spans.at(first).first < spans.at(second).first;
}

bool Timeline::isInside(Block *block, Operation *op) const {
  Span outer = spans.at(op);
  unsigned time = spans.at(block->getParentOp()).first;
  return outer.first <= time && time <= outer.last;
}

Operation *Timeline::getLoopAround(Block *block) const {
  return blocks.at(block).loop;
}

Operation *Timeline::getForallAround(Block *block) const {
  return blocks.at(block).forall;
}

Operation *Timeline::getRepeatingLoop(Value value, Moment moment) const {
  Operation *outermost = nullptr;
  for (Operation *loop = moment.phase == Moment::Repeating
                             ? moment.op
                             : getLoopAround(moment.op->getBlock());
       loop && !isInside(value.getParentBlock(), loop);
       loop = getLoopAround(loop->getBlock()))
    outermost = loop;
  return outermost;
}

bool Timeline::anyLaterUse(
    Value value, Moment moment,
    function_ref<bool(OpOperand &, Operation *)> test) const {
  auto found = uses.find(value);
  if (found == uses.end())
    return false;
  ArrayRef<Use> rest = found->second;
  auto dropThrough = [&](unsigned time) {
    rest = {llvm::partition_point(rest, [&](Use u) { return u.time <= time; }),
            rest.end()};
  };
  // A use stays listed after it has been redirected.
  auto testNext = [&](Operation *loop) {
    OpOperand &operand = *rest.consume_front().operand;
    return operand.get() == value && test(operand, loop);
  };

  Operation *loop = getRepeatingLoop(value, moment);
  Operation *scope = loop ? loop : moment.op;
  Span span = spans.at(scope);
  if (!loop && moment.phase == Moment::Before)
    dropThrough(span.first - 1);
  else
    dropThrough(!loop && moment.phase == Moment::After ? span.last
                                                       : span.first);
  while (loop && !rest.empty() && rest.front().time <= span.last)
    if (testNext(loop))
      return true;

  for (; !rest.empty(); scope = scope->getParentOp()) {
    unsigned end = spans.at(&scope->getBlock()->back()).last;
    while (!rest.empty() && rest.front().time <= end)
      if (testNext(nullptr))
        return true;
    if (isBranch(scope->getParentOp()))
      dropThrough(spans.at(scope->getParentOp()).last);
  }
  return false;
}

bool Timeline::isUsedLater(Value value, Moment moment) const {
  return anyLaterUse(value, moment,
                     [](OpOperand &, Operation *) { return true; });
}

bool Timeline::endsBefore(Value value, Operation *op) const {
  auto found = uses.find(value);
  return found == uses.end() || found->second.back().time < spans.at(op).first;
}

bool Timeline::hoist(ValueRange values, Operation *op, unsigned depth) {
  for (Value value : values) {
    Operation *def = value.getDefiningOp();
    if (!def || def->getBlock() != op->getBlock() || precedes(def, op))
      continue;
    if (depth == kMaxHoistedDepth || def->getNumRegions() != 0 ||
        !isPure(def) ||
        llvm::any_of(def->getOperandTypes(), llvm::IsaPred<ShapedType>) ||
        !hoist(def->getOperands(), op, depth + 1))
      return false;
    move(def, op);
  }
  return true;
}

bool Timeline::hoistWindow(Operation *access, Operation *op) {
  if (!hoist(llvm::filter_to_vector(access->getOperands(),
                                    [](Value v) { return !isTensor(v); }),
             op))
    return false;

  // A check that cannot be moved depends on more than the window does.
  ArrayRef checks = blocks.at(op->getBlock()).checks;
  auto findTime = [&](Operation *bound) {
    return llvm::partition_point(checks, [&](const auto &check) {
      return check.first < spans.at(bound).first;
    });
  };
  if (findTime(access) - findTime(op) > kMaxHoistedChecks)
    return false;
  for (auto [time, check] : llvm::make_range(findTime(op), findTime(access))) {
    if (precedes(op, check) && hoist(check->getOperands(), op))
      move(check, op);
  }
  return true;
}
