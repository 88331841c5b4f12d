//===- ElementAnalysis.cpp - Sparse analyses of all elements --------------===//
//
// A visit to a program point passes on the values that are defined just before
// it, and evaluates the op that follows it. So a change costs only its own
// edges, however many others meet at their ends.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Analysis/ElementAnalysis.h"

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "pipeline/Analysis/FlowGraph.h"

using namespace mlir;
using namespace raddle;

LogicalResult ElementAnalysis::initialize(Operation *top) {
  ElementFlows all;
  FlowGraph graph(top);
  for (const FlowGraph::Edge &edge : graph.getEdges())
    for (auto [source, target] : edge.forwards)
      if (!isa<scf::ForallOp>(target.getDefiningOp()
                                  ? target.getDefiningOp()
                                  : target.getParentBlock()->getParentOp()))
        all.add(source, target);
  top->walk([&](ElementFlowOpInterface op) {
    op.getElementFlows(all);
    for (ElementFlows::Counter &counter : std::exchange(all.counters, {})) {
      described.insert(counter.value);
      counters[op].push_back(counter);
    }
  });
  for (auto [source, target] : all.flows) {
    targets[source].push_back(target);
    described.insert(target);
  }

  for (Region &region : top->getRegions())
    for (Block &block : region)
      initializeBlock(block);
  return success();
}

// A lattice gets its dependents after its first value, so that code without
// loops is visited once.
void ElementAnalysis::initializeBlock(Block &block) {
  auto subscribe = [&](ValueRange values, ProgramPoint *point) {
    for (Value value : values)
      addDependency(getLattice(value), point);
  };
  auto define = [&](ValueRange values, ProgramPoint *point) {
    passOn(values);
    for (Value value : values)
      if (targets.contains(value))
        subscribe(value, point);
  };

  for (Value argument : block.getArguments())
    if (!described.contains(argument))
      setUnknown(argument, isa<FunctionOpInterface>(block.getParentOp()));
  define(block.getArguments(), getProgramPointBefore(&block));

  for (Operation &op : block) {
    if (auto found = counters.find(&op); found != counters.end()) {
      for (const ElementFlows::Counter &counter : found->second)
        visitCounter(counter);
      subscribe(op.getOperands(), getProgramPointBefore(&op));
    }
    for (Region &region : op.getRegions())
      for (Block &inner : region)
        initializeBlock(inner);
    if (isComputed(&op)) {
      visitOperation(&op);
      subscribe(op.getOperands(), getProgramPointBefore(&op));
    } else {
      for (Value result : op.getResults())
        if (!described.contains(result))
          setUnknown(result, /*isFromOutside=*/false);
    }
    define(op.getResults(), getProgramPointAfter(&op));
  }
}

bool ElementAnalysis::isComputed(Operation *op) const {
  return op->getNumRegions() == 0 && op->getNumResults() != 0 &&
         llvm::none_of(op->getResults(), [&](Value result) {
           return described.contains(result);
         });
}

void ElementAnalysis::passOn(ValueRange sources) {
  for (Value source : sources) {
    auto found = targets.find(source);
    if (found == targets.end())
      continue;
    for (Value target : found->second) {
      dataflow::AbstractSparseLattice *lattice = getLattice(target);
      propagateIfChanged(lattice, lattice->join(*getLattice(source)));
    }
  }
}

LogicalResult ElementAnalysis::visit(ProgramPoint *point) {
  if (point->isBlockStart())
    passOn(point->getBlock()->getArguments());
  else
    passOn(point->getPrevOp()->getResults());
  if (point->isBlockEnd())
    return success();

  Operation *op = point->getNextOp();
  for (const ElementFlows::Counter &counter : counters.lookup(op))
    visitCounter(counter);
  if (isComputed(op))
    visitOperation(op);
  return success();
}
