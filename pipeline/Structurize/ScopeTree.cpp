//===- ScopeTree.cpp - Decide where each block goes -----------------------===//
//
// 1. Each strongly connected set of blocks is a loop, and the blocks by which
//    it is entered are its headers; an irreducible loop has several. Without
//    the edges into those, its inner loops are found the same way (Steensgaard,
//    "Sequentializing Program Dependence Graphs for Irreducible Programs").
// 2. With each inner loop as one node, a loop's body is acyclic. A node goes
//    below the nearest common ancestor of the nodes that branch to it: as an
//    arm if that is its only way in, else as a follower.
// 3. A node that would have a deep nest below it is hoisted to be a follower of
//    the nest's top. This turns a run of early exits into a flat sequence.
// 4. Values that are used outside their loop, or by a hoisted node, become
//    block arguments, and every argument gets a slot.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "pipeline/Limits/Limits.h"
#include "pipeline/Structurize/Branches.h"
#include "llvm/ADT/SmallVectorExtras.h"

using namespace mlir;
using namespace raddle;

using Node = ScopeTree::Node;

/// Nests shallower than this are kept, since they need no flags.
static constexpr unsigned kDeepNest = 6;

LogicalResult ScopeTree::build(Region &region) {
  SmallVector<Node *> members;
  for (Block &block : region) {
    Node *node = nodeOf[&block] = &nodes.emplace_back();
    node->block = &block;
    node->entries = {node};
    members.push_back(node);
  }
  exit = members.pop_back_val();
  if (failed(findLoops(members, nullptr)))
    return failure();
  exit->id = order.size();

  place({});
  place(findDeepNodes());
  for (Node *node : ArrayRef(order).drop_front())
    if (!node->isArm && node != node->parent->body)
      node->parent->followers.push_back(node);
  passEscapingValues(region);
  assignSlots();
  return success();
}

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

namespace {
/// Tarjan's algorithm. Components come out in reverse topological order.
struct ComponentFinder {
  unsigned visit(Node *node);

  function_ref<SmallVector<Node *>(Node *)> getSuccessors;
  SmallVector<SmallVector<Node *, 1>> components = {};
  SmallVector<Node *> stack = {};
  DenseMap<Node *, unsigned> lowest{};
};
} // namespace

unsigned ComponentFinder::visit(Node *node) {
  unsigned position = stack.size();
  if (auto [known, isNew] = lowest.try_emplace(node, position); !isNew)
    return known->second;
  stack.push_back(node);
  unsigned low = position;
  SmallVector<Node *> successors = getSuccessors(node);
  for (Node *successor : llvm::reverse(successors))
    low = std::min(low, visit(successor));
  lowest[node] = low;
  if (low == position) {
    for (Node *member :
         components.emplace_back(ArrayRef(stack).drop_front(low)))
      lowest[member] = ~0U;
    stack.truncate(position);
  }
  return lowest[node];
}

LogicalResult ScopeTree::findLoops(ArrayRef<Node *> members, Node *loop) {
  auto getSuccessors = [&](Node *node) {
    SmallVector<Node *> successors;
    for (Block *block : node->block->getSuccessors())
      if (Node *next = getNode(block);
          next != exit && next->loop == loop && !next->isHeader)
        successors.push_back(next);
    return successors;
  };
  auto append = [&](Node *node) {
    node->id = order.size();
    order.push_back(node);
  };
  ComponentFinder finder{getSuccessors};
  for (Node *member : members)
    finder.visit(member);
  // Each loop around this one would keep its own.
  finder.lowest = DenseMap<Node *, unsigned>();

  for (ArrayRef<Node *> component : llvm::reverse(finder.components)) {
    Node *first = component.front();
    if (component.size() == 1 &&
        !llvm::is_contained(getSuccessors(first), first)) {
      append(first);
      continue;
    }
    loopsAroundBlocks += component.size();
    if (loopsAroundBlocks > limits::kLoopsAroundBlocks)
      return emitError(first->block->back().getLoc())
             << "loops made of branches are nested too deeply: the loops "
                "around each block add up to more than "
             << limits::kLoopsAroundBlocks;
    Node *inner = &nodes.emplace_back();
    inner->loop = loop;
    inner->body = &nodes.emplace_back();
    inner->body->loop = inner->body->parent = inner;
    for (Node *member : component)
      member->loop = inner;
    for (Node *member : component) {
      member->isHeader =
          llvm::any_of(member->block->getPredecessors(), [&](Block *from) {
            return getNode(from)->loop != inner;
          });
      if (member->isHeader)
        inner->entries.push_back(member);
    }
    append(inner);
    append(inner->body);
    if (failed(findLoops(component, inner)))
      return failure();
  }
  return success();
}

//===----------------------------------------------------------------------===//
// Placement
//===----------------------------------------------------------------------===//

/// Returns, for each edge into `node`, its source among the nodes of the same
/// loop body, the latest first. A header has none.
SmallVector<Node *> ScopeTree::getSources(Node *node) const {
  SmallVector<Node *> sources;
  if (node->isHeader)
    return sources;
  for (Node *entry : node->entries) {
    for (Block *block : entry->block->getPredecessors()) {
      Node *source = getNode(block);
      while (source->loop != node->loop)
        source = source->loop;
      if (source != node)
        sources.push_back(source);
    }
  }
  llvm::sort(sources, [](Node *a, Node *b) { return a->id > b->id; });
  return sources;
}

static Node *getCommonAncestor(Node *a, Node *b) {
  while (a != b) {
    Node *&later = a->id > b->id ? a : b;
    later = later->parent;
  }
  return a;
}

void ScopeTree::place(const DenseSet<Node *> &hoisted) {
  // For the nodes in a flattened nest: the top of that nest.
  DenseMap<Node *, Node *> tops;
  for (Node *node : ArrayRef(order).drop_front()) {
    SmallVector<Node *> sources = getSources(node);
    if (sources.empty()) {
      if (node->isHeader)
        node->parent = node->loop->body;
      continue;
    }
    node->parent = sources.front();
    for (Node *source : sources)
      node->parent = getCommonAncestor(node->parent, source);
    node->isArm = sources.size() == 1 && node->parent->block;

    Node *top = tops.lookup(node->parent);
    if (hoisted.contains(node)) {
      node->parent = top = top ? top : node->parent;
      node->isArm = false;
    }
    tops[node] = top;
  }
}

/// Returns the nodes that run on a condition and have a deep nest below them.
DenseSet<Node *> ScopeTree::findDeepNodes() const {
  // A follower needs no guard if all edges that are open before it lead to it.
  // `balance` is the number of edges that a subtree opens less those it closes.
  SmallVector<SmallVector<Node *, 2>> children(order.size());
  for (Node *node : ArrayRef(order).drop_front())
    children[node->parent->id].push_back(node);
  SmallVector<int64_t> balance(order.size());
  SmallVector<unsigned> height(order.size());
  DenseSet<Node *> deep;

  for (Node *node : llvm::reverse(order)) {
    int64_t open = 0, closed = 0;
    if (Block *block = node->block) {
      open = block->getNumSuccessors();
      closed = llvm::range_size(block->getUses());
    } else if (node->body) {
      closed = getSources(node).size();
      open = closed + balance[node->body->id];
    }
    bool forks = open > 1;
    llvm::sort(children[node->id], [](Node *a, Node *b) {
      return std::pair(!a->isArm, a->id) < std::pair(!b->isArm, b->id);
    });
    for (Node *child : children[node->id]) {
      if (child == node->body)
        continue;
      int64_t entering = getSources(child).size();
      bool conditional = child->isArm ? forks : open != entering;
      if (conditional && height[child->id] >= kDeepNest)
        deep.insert(child);
      height[node->id] =
          std::max(height[node->id], height[child->id] + conditional);
      open += balance[child->id];
    }
    balance[node->id] = open - closed;
  }
  return deep;
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

void ScopeTree::passEscapingValues(Region &region) {
  // A subtree is the nodes whose rank is in [rank, rank + extent).
  SmallVector<unsigned> rank(order.size()), extent(order.size(), 1);
  for (Node *node : llvm::reverse(ArrayRef(order).drop_front())) {
    rank[node->id] = extent[node->parent->id];
    extent[node->parent->id] += extent[node->id];
  }
  for (Node *node : ArrayRef(order).drop_front())
    rank[node->id] += rank[node->parent->id];
  auto isBelow = [&](Node *node, Node *ancestor) {
    return rank[node->id] - rank[ancestor->id] < extent[ancestor->id];
  };

  // The highest block above `user` that cannot see `value` receives it.
  DenseMap<std::pair<Block *, Value>, Value> received;
  std::deque<std::pair<Block *, Value>> receivers;
  auto getValueIn = [&](Block *user, Value value) {
    Node *home = getNode(value.getParentBlock()), *node = getNode(user);
    if (isBelow(node, home))
      return value;
    for (; !isBelow(home, node); node = node->parent)
      user = node->block ? node->block : user;
    Value &argument = received[{user, value}];
    if (!argument) {
      argument = user->addArgument(value.getType(), value.getLoc());
      receivers.emplace_back(user, value);
    }
    return argument;
  };

  SmallVector<Value> values;
  for (Block &block : llvm::drop_begin(llvm::drop_end(region))) {
    llvm::append_range(values, block.getArguments());
    for (Operation &op : block)
      llvm::append_range(values, op.getResults());
  }
  for (Value value : values) {
    for (OpOperand &use : llvm::make_early_inc_range(value.getUses())) {
      Block *user =
          region.findAncestorBlockInRegion(*use.getOwner()->getBlock());
      if (Value visible = getValueIn(user, value); visible != value)
        use.set(visible);
    }
  }
  // Operands are appended in the order in which their arguments were.
  for (; !receivers.empty(); receivers.pop_front()) {
    auto [block, value] = receivers.front();
    for (BlockOperand &edge : block->getUses())
      cast<BranchOpInterface>(edge.getOwner())
          .getSuccessorOperands(edge.getOperandNumber())
          .append(getValueIn(edge.getOwner()->getBlock(), value));
  }
}

/// Returns the value that `value` is an update of, or null.
static Value getPreviousVersion(Value value) {
  auto result = dyn_cast<OpResult>(value);
  if (!result)
    return nullptr;
  Operation *op = result.getOwner();
  if (auto destinationStyle = dyn_cast<DestinationStyleOpInterface>(op))
    return destinationStyle.getTiedOpOperand(result)->get();
  if (auto loop = dyn_cast<LoopLikeOpInterface>(op))
    if (OpOperand *init = loop.getTiedLoopInit(result))
      return init->get();
  return isa<arith::AddIOp, arith::SubIOp>(op) ? op->getOperand(0) : nullptr;
}

/// Returns the values whose buffer `tensor` may be in.
static SmallVector<Value> getBufferSources(Value tensor) {
  SmallVector<Value> sources;
  Operation *op = tensor.getDefiningOp();
  if (auto argument = dyn_cast<BlockArgument>(tensor)) {
    for (BlockOperand &edge : argument.getOwner()->getUses())
      if (isa<BranchOpInterface>(edge.getOwner()))
        sources.push_back(getEdgeOperands(edge)[argument.getArgNumber()]);
    if (auto loop =
            dyn_cast<LoopLikeOpInterface>(argument.getOwner()->getParentOp()))
      if (OpOperand *init = loop.getTiedLoopInit(argument))
        sources.push_back(init->get());
  } else if (Value previous = getPreviousVersion(tensor)) {
    sources.push_back(previous);
  } else if (isa<tensor::ExtractSliceOp, tensor::CastOp,
                 tensor::CollapseShapeOp, tensor::ExpandShapeOp>(op)) {
    sources.push_back(op->getOperand(0));
  } else if (auto loop = dyn_cast<scf::WhileOp>(op)) {
    sources.push_back(loop.getConditionOp()
                          .getArgs()[cast<OpResult>(tensor).getResultNumber()]);
  } else if (isa<scf::IfOp, scf::IndexSwitchOp>(op)) {
    for (Region &arm : op->getRegions())
      sources.push_back(arm.front().back().getOperand(
          cast<OpResult>(tensor).getResultNumber()));
  }
  return sources;
}

/// Where the sources disagree, any will do: Check refuses the program.
Attribute ScopeTree::getMemorySpace(Value tensor) {
  if (!isa<TensorType>(tensor.getType()))
    return nullptr;
  if (auto alloc = tensor.getDefiningOp<bufferization::AllocTensorOp>())
    return alloc.getMemorySpaceAttr();
  if (auto [known, isNew] = memorySpaces.try_emplace(tensor); !isNew)
    return known->second;
  for (Value source : getBufferSources(tensor))
    if (Attribute space = getMemorySpace(source))
      return memorySpaces[tensor] = space;
  return nullptr;
}

/// The versions of one tensor should share a slot, as they will share a buffer.
void ScopeTree::assignSlots() {
  DenseMap<Value, Value> origins;
  auto getOrigin = [&](Value value) {
    SmallVector<Value> versions;
    while (!origins.contains(value)) {
      versions.push_back(value);
      if (Value previous = getPreviousVersion(value))
        value = previous;
      else
        origins[value] = value;
    }
    Value origin = origins.at(value);
    for (Value version : versions)
      origins[version] = origin;
    return origin;
  };
  auto getOrigins = [&](BlockArgument argument) {
    return llvm::map_to_vector(
        argument.getOwner()->getUses(), [&](BlockOperand &edge) {
          return getOrigin(getEdgeOperands(edge)[argument.getArgNumber()]);
        });
  };

  // A search may end at a value that is still being searched, on a cycle, so a
  // null answer is final only for the value that the search began with.
  auto getKind = [&](Value argument) {
    Attribute space = getMemorySpace(argument);
    if (space)
      memorySpaces = {{argument, space}};
    return SlotKind(argument.getType(), space);
  };

  DenseMap<Value, unsigned> homes;
  DenseMap<SlotKind, SmallVector<unsigned>> slotsOfKind;
  for (Node *node : llvm::concat<Node *const>(ArrayRef(order).drop_front(),
                                              ArrayRef(exit))) {
    if (!node->block)
      continue;
    DenseSet<unsigned> taken;
    auto assign = [&](BlockArgument argument, unsigned slot) {
      if (!slots.contains(argument) && slotKinds[slot] == getKind(argument) &&
          taken.insert(slot).second)
        slots[argument] = slot;
    };
    for (BlockArgument argument : node->block->getArguments())
      for (Value origin : getOrigins(argument))
        if (auto home = homes.find(origin); home != homes.end())
          assign(argument, home->second);

    for (BlockArgument argument : node->block->getArguments()) {
      SmallVector<unsigned> &candidates = slotsOfKind[getKind(argument)];
      for (unsigned slot : candidates)
        assign(argument, slot);
      if (!slots.contains(argument)) {
        candidates.push_back(slotKinds.size());
        slotKinds.push_back(getKind(argument));
        assign(argument, candidates.back());
      }
      homes[argument] = slots.at(argument);
      for (Value origin : getOrigins(argument))
        homes.try_emplace(origin, slots.at(argument));
    }
  }
}
