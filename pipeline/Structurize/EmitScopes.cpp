//===- EmitScopes.cpp - Write the structured code -------------------------===//
//
// A branch emits nothing. It leaves a Flow, which says which blocks control may
// be on its way to, and what their arguments are. Where arms end, their flows
// merge into results of the scf op, and a follower runs under an scf.if only if
// control may be on its way elsewhere. So there is a flag only where two
// targets are pending, and a number only where there are more.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "pipeline/Structurize/Branches.h"
#include "llvm/ADT/SetVector.h"

#include <map>
#include <set>

using namespace mlir;
using namespace raddle;

using Node = ScopeTree::Node;

namespace {
struct ById {
  bool operator()(Node *a, Node *b) const { return a->id < b->id; }
};

struct Slot {
  Value value;
  /// How many pending blocks read it. A tensor that a loop carries is kept with
  /// no reader, to be handed on by paths that have no use for the slot.
  unsigned readers = 0;
};

/// Where control is going, at one place in the structured code.
struct Flow {
  /// Empty if the place cannot be reached.
  std::set<Node *, ById> pending;
  /// Tells the pending blocks apart. It is true for `flagged`, or if that is
  /// null, it is the id of the block.
  Value selector;
  Node *flagged = nullptr;
  std::map<unsigned, Slot> slots;
};

/// A region that is being written, before its op exists.
struct Arm {
  Arm() { region->emplaceBlock(); }
  Block *getBlock() const { return &region->front(); }

  std::unique_ptr<Region> region = std::make_unique<Region>();
  Flow flow;
};

using OpCreator = function_ref<Operation *(TypeRange)>;

class Emitter {
public:
  Emitter(Region &region, const ScopeTree &tree)
      : region(region), tree(tree), builder(region.getContext()),
        loc(region.getLoc()) {}

  void run();

private:
  void emitSequence(ArrayRef<Node *> nodes, Flow &flow);
  void emitGuarded(Node *node, Flow &flow);
  void emitBlock(Node *node, Flow &flow);
  void emitLoop(Node *loop, Flow &flow);
  void emitSwitch(cf::SwitchOp op, MutableArrayRef<Arm> arms, Flow &flow);
  Node *takeEdge(BlockOperand &edge, Flow &flow);
  void followUpdates(Block *block, Flow &flow);

  Flow merge(MutableArrayRef<Arm> arms, OpCreator create);
  Flow mergeIf(Value condition, MutableArrayRef<Arm> arms);
  Flow splitOff(Flow &flow, ArrayRef<Node *> targets);
  void addPending(Flow &flow, Node *target);
  void dropUnread(Flow &flow);

  Value createIsAt(const Flow &flow, ArrayRef<Node *> targets);
  Value createSelector(const Flow &flow, Node *flagged);
  Value createId(Node *node);
  Value readSlot(const Flow &flow, unsigned slot);

  Region &region;
  const ScopeTree &tree;
  OpBuilder builder;
  Location loc;
  /// The tensor slots of the loops around the insertion point.
  SmallVector<unsigned> carried;
};
} // namespace

//===----------------------------------------------------------------------===//
// Flows
//===----------------------------------------------------------------------===//

void Emitter::addPending(Flow &flow, Node *target) {
  if (flow.pending.insert(target).second)
    for (BlockArgument argument : target->block->getArguments())
      ++flow.slots[tree.getSlot(argument)].readers;
}

void Emitter::dropUnread(Flow &flow) {
  std::erase_if(flow.slots, [&](const auto &entry) {
    return entry.second.readers == 0 &&
           !llvm::is_contained(carried, entry.first);
  });
}

/// Removes `targets` from `flow`, and returns the flow that goes to them.
Flow Emitter::splitOff(Flow &flow, ArrayRef<Node *> targets) {
  Flow part{{}, flow.selector, flow.flagged, flow.slots};
  for (auto &[index, slot] : part.slots)
    slot.readers = 0;
  for (Node *target : targets) {
    if (!flow.pending.erase(target))
      continue;
    addPending(part, target);
    for (BlockArgument argument : target->block->getArguments())
      --flow.slots[tree.getSlot(argument)].readers;
  }
  return part;
}

Value Emitter::createId(Node *node) {
  return arith::ConstantIntOp::create(builder, loc, node->id, 32);
}

/// Returns the condition that control is on its way to one of `targets`.
Value Emitter::createIsAt(const Flow &flow, ArrayRef<Node *> targets) {
  auto possible = llvm::filter_to_vector(
      targets, [&](Node *target) { return flow.pending.contains(target); });
  if (possible.empty() || possible.size() == flow.pending.size())
    return arith::ConstantIntOp::create(builder, loc, !possible.empty(), 1);
  if (flow.flagged)
    return possible.front() == flow.flagged
               ? flow.selector
               : createNot(builder, loc, flow.selector);
  Value any;
  for (Node *target : possible) {
    Value is = arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::eq,
                                     flow.selector, createId(target));
    any = any ? arith::OrIOp::create(builder, loc, any, is) : is;
  }
  return any;
}

/// Returns the selector of `flow` as a flag for `flagged`, or else as an id.
Value Emitter::createSelector(const Flow &flow, Node *flagged) {
  if (flagged)
    return createIsAt(flow, flagged);
  if (flow.pending.size() <= 1)
    return createId(flow.pending.empty() ? tree.getExit()
                                         : *flow.pending.begin());
  if (!flow.flagged)
    return flow.selector;
  Node *first = *flow.pending.begin(), *second = *flow.pending.rbegin();
  Value ifFlagged = createId(flow.flagged);
  Value ifNot = createId(first == flow.flagged ? second : first);
  return arith::SelectOp::create(builder, loc, flow.selector, ifFlagged, ifNot);
}

Value Emitter::readSlot(const Flow &flow, unsigned index) {
  auto slot = flow.slots.find(index);
  // A stand-in must not make two slots share a buffer.
  if (slot != flow.slots.end() &&
      (slot->second.readers != 0 ||
       llvm::count_if(flow.slots, [&](const auto &other) {
         return other.second.value == slot->second.value;
       }) == 1))
    return slot->second.value;
  auto [type, memorySpace] = tree.getSlotKind(index);
  return createUndefined(builder, loc, type, memorySpace);
}

/// Returns the value of a slot in all arms that care, if it is made in none.
static Value getCommonValue(ArrayRef<Arm> arms, unsigned index) {
  SmallVector<Value> read, kept;
  for (const Arm &arm : arms)
    if (auto slot = arm.flow.slots.find(index); slot != arm.flow.slots.end())
      (slot->second.readers != 0 ? read : kept).push_back(slot->second.value);
  ArrayRef<Value> values = read.empty() ? kept : read;
  if (!llvm::all_equal(values) || llvm::any_of(arms, [&](const Arm &arm) {
        return Value(values.front()).getParentBlock() == arm.getBlock();
      }))
    return nullptr;
  return values.front();
}

/// Ends `arms`, and makes them the regions of the op that `create` builds.
Flow Emitter::merge(MutableArrayRef<Arm> arms, OpCreator create) {
  llvm::SmallSetVector<Node *, 4> some;
  std::map<unsigned, Value> common;
  for (Arm &arm : arms) {
    for (Node *target : arm.flow.pending)
      if (some.insert(target); some.size() > 2)
        break;
    dropUnread(arm.flow);
    for (auto &[index, slot] : arm.flow.slots)
      common[index] = nullptr;
  }
  Node *flagged = nullptr;
  if (some.size() == 2) {
    flagged = some.front();
    for (Arm &arm : arms)
      if (arm.flow.pending.size() == 2 && arm.flow.flagged)
        flagged = arm.flow.flagged;
  }
  for (auto &[index, value] : common)
    value = getCommonValue(arms, index);

  for (Arm &arm : arms) {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToEnd(arm.getBlock());
    SmallVector<Value> yielded;
    if (some.size() > 1)
      yielded.push_back(createSelector(arm.flow, flagged));
    for (auto &[index, value] : common)
      if (!value)
        yielded.push_back(readSlot(arm.flow, index));
    scf::YieldOp::create(builder, loc, yielded);
  }
  Operation *op = create(arms.front().getBlock()->back().getOperandTypes());
  for (auto [target, arm] : llvm::zip_equal(op->getRegions(), arms))
    target.takeBody(*arm.region);

  // The largest set is kept, so that a long run of merges stays linear.
  Arm *largest = llvm::max_element(arms, [](const Arm &a, const Arm &b) {
    return a.flow.pending.size() < b.flow.pending.size();
  });
  Flow merged = std::exchange(largest->flow, {});
  for (Arm &arm : arms)
    for (Node *target : arm.flow.pending)
      addPending(merged, target);
  auto result = op->result_begin();
  merged.selector = some.size() > 1 ? *result++ : Value();
  merged.flagged = flagged;
  for (auto &[index, value] : common)
    merged.slots[index].value = value ? value : *result++;
  return merged;
}

Flow Emitter::mergeIf(Value condition, MutableArrayRef<Arm> arms) {
  return merge(arms, [&](TypeRange types) {
    return scf::IfOp::create(builder, loc, types, condition);
  });
}

//===----------------------------------------------------------------------===//
// Blocks
//===----------------------------------------------------------------------===//

/// Sends `flow` along `edge`. Returns the node to emit there, if it is an arm.
Node *Emitter::takeEdge(BlockOperand &edge, Flow &flow) {
  Node *target = tree.getNode(edge.get());
  addPending(flow, target);
  for (auto [argument, operand] :
       llvm::zip_equal(edge.get()->getArguments(), getEdgeOperands(edge)))
    flow.slots[tree.getSlot(argument)].value = operand;
  Node *entered = target->getEntered();
  return entered->isArm && entered->parent->block == edge.getOwner()->getBlock()
             ? entered
             : nullptr;
}

/// Keeps the latest version of each carried tensor in its slot.
void Emitter::followUpdates(Block *block, Flow &flow) {
  for (Operation &op : *block) {
    ValueRange inits;
    if (auto destinationStyle = dyn_cast<DestinationStyleOpInterface>(op))
      inits = destinationStyle.getDpsInits();
    else if (auto loop = dyn_cast<scf::ForOp>(op))
      inits = loop.getInitArgs();
    for (auto [init, result] : llvm::zip(inits, op.getResults()))
      for (auto &[index, slot] : flow.slots)
        if (slot.value == init)
          slot.value = result;
  }
}

void Emitter::emitSwitch(cf::SwitchOp op, MutableArrayRef<Arm> arms,
                         Flow &flow) {
  Value key = arith::IndexCastOp::create(builder, loc, builder.getIndexType(),
                                         op.getFlag());
  auto cases = llvm::map_to_vector(
      *op.getCaseValues(), [](const APInt &key) { return key.getSExtValue(); });

  // The verifier of scf.index_switch takes the keys that DenseSet reserves for
  // repeated ones (test/Structurize/upstream.mlir), so step away from them.
  using Reserved = DenseMapInfo<int64_t>;
  uint64_t shift = 0;
  for (; llvm::is_contained(cases, Reserved::getEmptyKey()) ||
         llvm::is_contained(cases, Reserved::getTombstoneKey());
       ++shift)
    for (int64_t &value : cases)
      value = static_cast<uint64_t>(value) + 1;
  key = builder.createOrFold<arith::AddIOp>(
      loc, key, arith::ConstantIndexOp::create(builder, loc, shift));

  flow = merge(arms, [&](TypeRange types) {
    return scf::IndexSwitchOp::create(builder, loc, types, key, cases,
                                      cases.size());
  });
}

void Emitter::emitBlock(Node *node, Flow &flow) {
  Block *block = node->block;
  if (!block->isEntryBlock())
    for (BlockArgument argument : block->getArguments())
      argument.replaceAllUsesWith(flow.slots.at(tree.getSlot(argument)).value);
  splitOff(flow, node);
  dropUnread(flow);
  followUpdates(block, flow);

  Operation *end = block->getTerminator();
  builder.getBlock()->getOperations().splice(
      builder.getInsertionPoint(), block->getOperations(), block->begin(),
      end->getIterator());
  loc = end->getLoc();
  if (isa<cf::BranchOp>(end)) {
    takeEdge(end->getBlockOperands().front(), flow);
    return;
  }

  SmallVector<Arm, 2> arms(end->getNumSuccessors());
  for (auto [arm, edge] : llvm::zip_equal(arms, end->getBlockOperands())) {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToEnd(arm.getBlock());
    arm.flow = flow;
    if (Node *nested = takeEdge(edge, arm.flow))
      emitSequence(nested, arm.flow);
  }
  loc = end->getLoc();
  if (auto branch = dyn_cast<cf::CondBranchOp>(end))
    flow = mergeIf(branch.getCondition(), arms);
  else if (auto branch = dyn_cast<cf::SwitchOp>(end))
    emitSwitch(branch, arms, flow);
}

//===----------------------------------------------------------------------===//
// Loops and sequences
//===----------------------------------------------------------------------===//

/// The whole body goes before the loop's test, which asks whether a header is
/// pending. raddle-recover-loops moves the test back up where it can.
void Emitter::emitLoop(Node *loop, Flow &flow) {
  ArrayRef<Node *> headers = loop->entries;
  Node *flagged = headers.size() == 2 ? headers.front() : nullptr;
  Location loopLoc = headers.front()->block->getTerminator()->getLoc();
  SmallVector<unsigned> loopSlots;
  SmallVector<Value> inits;
  size_t outerCarried = carried.size();
  for (auto &[index, slot] : flow.slots) {
    if (slot.readers == 0)
      continue;
    loopSlots.push_back(index);
    inits.push_back(slot.value);
    if (isa<TensorType>(slot.value.getType()))
      carried.push_back(index);
  }
  if (headers.size() > 1)
    inits.push_back(createSelector(flow, flagged));

  OpBuilder outside = builder;
  Arm before;
  for (Value init : inits)
    before.getBlock()->addArgument(init.getType(), loopLoc);
  for (auto [index, argument] :
       llvm::zip(loopSlots, before.getBlock()->getArguments()))
    flow.slots[index].value = argument;
  if (headers.size() > 1)
    flow.selector = before.getBlock()->getArguments().back();
  flow.flagged = flagged;
  builder.setInsertionPointToEnd(before.getBlock());
  emitSequence(loop->body->followers, flow);

  // Forward every slot, then the selectors of the next trip and of the exits.
  loc = loopLoc;
  Value repeats = createIsAt(flow, headers);
  std::map<unsigned, unsigned> positions;
  for (unsigned index : loopSlots)
    positions[index] = 0;
  for (auto &[index, slot] : flow.slots)
    positions[index] = 0;
  SmallVector<Value> forwarded;
  for (auto &[index, position] : positions) {
    position = forwarded.size();
    forwarded.push_back(readSlot(flow, index));
  }
  forwarded.push_back(createSelector(splitOff(flow, headers), flagged));
  Node *exitFlagged =
      flow.pending.size() == 2 ? *flow.pending.begin() : nullptr;
  forwarded.push_back(createSelector(flow, exitFlagged));
  scf::ConditionOp::create(builder, loc, repeats, forwarded);

  auto op = scf::WhileOp::create(outside, loc, ValueRange(forwarded).getTypes(),
                                 inits);
  op.getBefore().takeBody(*before.region);
  Block *after =
      builder.createBlock(&op.getAfter(), {}, op.getResultTypes(),
                          SmallVector<Location>(forwarded.size(), loc));
  SmallVector<Value> next;
  for (unsigned index : loopSlots)
    next.push_back(after->getArgument(positions.at(index)));
  if (headers.size() > 1)
    next.push_back(after->getArgument(positions.size()));
  scf::YieldOp::create(builder, loc, next);

  builder = outside;
  for (auto &[index, position] : positions)
    flow.slots[index].value = op.getResult(position);
  flow.selector = op.getResults().back();
  flow.flagged = exitFlagged;
  carried.truncate(outerCarried);
  dropUnread(flow);
}

void Emitter::emitGuarded(Node *node, Flow &flow) {
  Location guardLoc = loc = node->entries.front()->block->front().getLoc();
  Value condition = createIsAt(flow, node->entries);
  Arm arms[2];
  arms[0].flow = splitOff(flow, node->entries);
  arms[1].flow = std::move(flow);
  {
    OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToEnd(arms[0].getBlock());
    emitSequence(node, arms[0].flow);
  }
  loc = guardLoc;
  flow = mergeIf(condition, arms);
}

void Emitter::emitSequence(ArrayRef<Node *> nodes, Flow &flow) {
  SmallVector<Node *> stack(llvm::reverse(nodes));
  while (!stack.empty()) {
    Node *node = stack.pop_back_val();
    if (flow.pending.size() > node->entries.size()) {
      emitGuarded(node, flow);
      continue;
    }
    llvm::append_range(stack, llvm::reverse(node->followers));
    if (!node->block) {
      emitLoop(node, flow);
      continue;
    }
    emitBlock(node, flow);
    // The one arm of an unconditional branch needs no region.
    if (auto branch = dyn_cast<cf::BranchOp>(node->block->back()))
      if (Node *next = tree.getNode(branch.getDest())->getEntered();
          next->isArm && next->parent == node)
        stack.push_back(next);
  }
}

void Emitter::run() {
  Block code;
  builder.setInsertionPointToEnd(&code);
  Flow flow;
  emitSequence(tree.getRoot(), flow);
  Block *entry = &region.front(), *exit = tree.getExit()->block;
  for (BlockArgument argument : exit->getArguments())
    argument.replaceAllUsesWith(readSlot(flow, tree.getSlot(argument)));
  exit->getTerminator()->moveBefore(&code, code.end());

  // Only the old terminators are left in the blocks.
  region.dropAllReferences();
  entry->clear();
  entry->getOperations().splice(entry->end(), code.getOperations());
  while (!region.hasOneBlock())
    region.back().erase();
}

void raddle::emitScopes(Region &region, const ScopeTree &tree) {
  Emitter(region, tree).run();
}
