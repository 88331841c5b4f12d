//===- Limits.cpp - How large a program may be ----------------------------===//
//
// Every recursion here stops at the limit that it checks.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Limits/Limits.h"

#include "mlir/IR/IntegerSet.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::limits;

/// Names a plain position, since the location may be what is too large.
static InFlightDiagnostic refuse(Operation *op) {
  if (auto position = op->getLoc()->findInstanceOf<FileLineColLoc>())
    return emitError(position);
  return emitError(UnknownLoc::get(op->getContext()));
}

namespace {
/// Of a tree whose equal subtrees are stored once.
struct TreeSize {
  uint64_t nodes = 1;
  unsigned height = 0;

  void addChild(TreeSize child) {
    nodes = llvm::SaturatingAdd(nodes, child.nodes);
    height = std::max(height, child.height + 1);
  }
};
} // namespace

//===----------------------------------------------------------------------===//
// Regions
//===----------------------------------------------------------------------===//

static Operation *findTooDeep(Operation *op, unsigned room) {
  for (Region &region : op->getRegions())
    for (Block &block : region)
      for (Operation &nested : block)
        if (Operation *found = room ? findTooDeep(&nested, room - 1) : op)
          return found;
  return nullptr;
}

LogicalResult limits::checkRegions(Operation *root) {
  if (Operation *op = findTooDeep(root, kNesting + isa<ModuleOp>(root)))
    return refuse(op) << "regions are nested more than " << kNesting << " deep";
  return success();
}

//===----------------------------------------------------------------------===//
// Attributes, types and locations
//===----------------------------------------------------------------------===//

static bool hasAtMost(AffineExpr expr, unsigned &operators) {
  auto binary = dyn_cast<AffineBinaryOpExpr>(expr);
  return !binary || (operators-- && hasAtMost(binary.getLHS(), operators) &&
                     hasAtMost(binary.getRHS(), operators));
}

static bool hasLongExpression(Attribute attr) {
  ArrayRef<AffineExpr> exprs;
  if (auto map = dyn_cast<AffineMapAttr>(attr))
    exprs = map.getValue().getResults();
  else if (auto set = dyn_cast<IntegerSetAttr>(attr))
    exprs = set.getValue().getConstraints();
  return llvm::any_of(exprs, [](AffineExpr expr) {
    unsigned operators = kOperators;
    return !hasAtMost(expr, operators);
  });
}

namespace {
class PartCounter {
public:
  LogicalResult check(Operation *op);

private:
  template <typename T>
  TreeSize measure(T part, unsigned room);

  DenseMap<const void *, TreeSize> known;
  bool sawLongExpression = false;
};
} // namespace

template <typename T>
TreeSize PartCounter::measure(T part, unsigned room) {
  if constexpr (std::is_same_v<T, Attribute>)
    if (isa<FileLineColRange, StringAttr>(part))
      return {};
  if (auto found = known.find(part.getAsOpaquePointer()); found != known.end())
    return found->second;
  if constexpr (std::is_same_v<T, Attribute>)
    sawLongExpression |= hasLongExpression(part);
  TreeSize size;
  auto addChild = [&](auto child) {
    size.addChild(room ? measure(child, room - 1) : TreeSize());
  };
  part.walkImmediateSubElements(addChild, addChild);
  return known[part.getAsOpaquePointer()] = size;
}

LogicalResult PartCounter::check(Operation *op) {
  TreeSize largest;
  auto add = [&](auto part) {
    TreeSize size = measure(part, kNesting);
    largest = {std::max(largest.nodes, size.nodes),
               std::max(largest.height, size.height)};
  };
  add(Attribute(LocationAttr(op->getLoc())));
  for (NamedAttribute attr : op->getAttrDictionary())
    add(attr.getValue());
  // An unregistered op keeps its properties apart from its attributes.
  if (!op->isRegistered())
    if (Attribute properties = op->getPropertiesAsAttribute())
      add(properties);
  llvm::for_each(op->getResultTypes(), add);
  for (Region &region : op->getRegions()) {
    for (Block &block : region) {
      for (BlockArgument argument : block.getArguments()) {
        add(argument.getType());
        add(Attribute(LocationAttr(argument.getLoc())));
      }
    }
  }

  if (largest.height > kNesting)
    return refuse(op) << "an attribute, type or location is nested more than "
                      << kNesting << " deep";
  if (largest.nodes > kParts)
    return refuse(op) << "an attribute, type or location has more than "
                      << kParts << " parts";
  if (sawLongExpression)
    return refuse(op) << "an expression has more than " << kOperators
                      << " operators";
  return success();
}

LogicalResult limits::checkNesting(ModuleOp module) {
  if (failed(checkRegions(module)))
    return failure();
  PartCounter counter;
  return failure(module
                     ->walk<WalkOrder::PreOrder>([&](Operation *op) {
                       return WalkResult(counter.check(op));
                     })
                     .wasInterrupted());
}

//===----------------------------------------------------------------------===//
// Calls
//===----------------------------------------------------------------------===//

namespace {
struct InlinedCounter {
  /// Takes a callee for a region of its call. `op` may be `room` high.
  TreeSize measure(Operation *op, unsigned room);

  SymbolTable symbols;
  DenseMap<Operation *, TreeSize> callees{};
  Operation *tooDeep = nullptr;
};
} // namespace

TreeSize InlinedCounter::measure(Operation *op, unsigned room) {
  TreeSize size;
  auto call = dyn_cast<func::CallOp>(op);
  if (Operation *callee = call ? symbols.lookup(call.getCallee()) : nullptr) {
    // A recursive call finds this entry, and so counts as one op.
    if (callees.try_emplace(callee).second) {
      size = measure(callee, room);
      callees[callee] = size;
    }
    size = callees[callee];
  }
  for (Region &region : op->getRegions())
    for (Operation &nested : region.getOps())
      size.addChild(room ? measure(&nested, room - 1) : TreeSize());
  if (size.height > room && !tooDeep)
    tooDeep = op;
  return size;
}

LogicalResult limits::checkInlined(func::FuncOp entry) {
  InlinedCounter counter{SymbolTable(entry->getParentOp())};
  counter.callees.try_emplace(entry);
  TreeSize size = counter.measure(entry, kNesting);
  if (counter.tooDeep)
    return refuse(counter.tooDeep)
           << "calls and regions are nested more than " << kNesting << " deep";
  if (size.nodes <= kOps)
    return success();
  InFlightDiagnostic error =
      refuse(entry) << "with its calls inlined, @" << entry.getSymName()
                    << " has more than " << kOps << " ops";
  error.attachNote() << "write repeated work as a loop";
  return error;
}
