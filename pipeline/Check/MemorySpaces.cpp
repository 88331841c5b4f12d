//===- MemorySpaces.cpp - Memory spaces that disagree ---------------------===//
//
// A tensor is in global memory unless it comes from an allocation that says
// otherwise, through views, destinations and control flow. One buffer type has
// to fit all that a branch or a loop may put in one value. The result of an
// elementwise op, or a copy, that names no space fits any.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "pipeline/Analysis/FlowGraph.h"
#include "pipeline/Check/Rules.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace raddle;
using llvm::formatv;

using Space = gpu::AddressSpace;

static Space getAllocatedSpace(Operation *op) {
  Attribute space;
  if (auto alloc = dyn_cast<bufferization::AllocTensorOp>(op))
    space = alloc.getMemorySpaceAttr();
  else if (auto view = dyn_cast<bufferization::ToTensorOp>(op))
    if (auto type = dyn_cast<MemRefType>(view.getBuffer().getType()))
      space = type.getMemorySpace();
  auto known = dyn_cast_if_present<gpu::AddressSpaceAttr>(space);
  return known ? known.getValue() : Space::Global;
}

/// Returns the result that lives in the same buffer as `use`, if there is one.
static Value getResultInSameBuffer(OpOperand &use) {
  Operation *op = use.getOwner();
  if (isa<tensor::ExtractSliceOp, tensor::CastOp, tensor::CollapseShapeOp,
          tensor::ExpandShapeOp>(op))
    return op->getResult(0);
  if (auto reshape = dyn_cast<tensor::ReshapeOp>(op))
    return &use == &reshape.getSourceMutable() ? reshape.getResult() : Value();
  auto destinationStyle = dyn_cast<DestinationStyleOpInterface>(op);
  if (destinationStyle && destinationStyle.isDpsInit(&use) &&
      op->getNumResults() != 0)
    return destinationStyle.getTiedOpResult(&use);
  return nullptr;
}

/// Returns the tensors that are in a new buffer for which no space was named.
static SetVector<Value> findUnplaced(ModuleOp module) {
  SetVector<Value> unplaced;
  module.walk([&](Operation *op) {
    auto alloc = dyn_cast<bufferization::AllocTensorOp>(op);
    if (alloc ? alloc.getCopy() && !alloc.getMemorySpace()
              : OpTrait::hasElementwiseMappableTraits(op) &&
                    !isa<arith::SelectOp>(op))
      unplaced.insert_range(op->getResults());
  });
  for (size_t next = 0; next < unplaced.size(); ++next)
    for (OpOperand &use : unplaced[next].getUses())
      if (Value result = getResultInSameBuffer(use))
        unplaced.insert(result);
  return unplaced;
}

void raddle::checkMemorySpaces(ModuleOp module, Report &report) {
  // The tensors that are not in global memory, and the allocation of each.
  DenseMap<Value, Operation *> origins;
  SmallVector<Value> worklist;
  auto place = [&](Value value, Operation *origin) {
    if (value && origins.try_emplace(value, origin).second)
      worklist.push_back(value);
  };
  module.walk([&](Operation *op) {
    if (getAllocatedSpace(op) != Space::Global)
      place(op->getResult(0), op);
  });
  if (worklist.empty())
    return;

  FlowGraph graph(module);
  SmallVector<FlowGraph::Forward> forwards;
  DenseMap<Value, SmallVector<Value>> targets;
  for (const FlowGraph::Edge &edge : graph.getEdges())
    llvm::append_range(forwards, edge.forwards);
  for (auto [source, target] : forwards)
    targets[source].push_back(target);

  while (!worklist.empty()) {
    Value value = worklist.pop_back_val();
    Operation *origin = origins.at(value);
    for (OpOperand &use : value.getUses())
      place(getResultInSameBuffer(use), origin);
    for (Value target : targets.lookup(value))
      place(target, origin);
  }

  SetVector<Value> unplaced = findUnplaced(module);
  for (auto [source, target] : forwards) {
    Operation *origin = origins.lookup(target), *other = origins.lookup(source);
    if (!origin || unplaced.contains(source))
      continue;
    Space space = getAllocatedSpace(origin);
    Space otherSpace = other ? getAllocatedSpace(other) : Space::Global;
    if (space == otherSpace)
      continue;
    auto describe = [](Space space) -> std::string {
      return formatv("this one is in {0} memory",
                     gpu::stringifyAddressSpace(space));
    };
    Block *block = target.getParentBlock();
    bool entersRegion = isa<BlockArgument>(target) && block->isEntryBlock();
    report.add(
        entersRegion ? block->getParentOp()->getLoc() : target.getLoc(),
        "tensors from different memory spaces meet here",
        "allocate both in the same memory space, or copy one into a "
        "bufferization.alloc_tensor in the other's",
        {{origin->getLoc(), describe(space)},
         {other ? other->getLoc() : source.getLoc(), describe(otherSpace)}});
  }
}
