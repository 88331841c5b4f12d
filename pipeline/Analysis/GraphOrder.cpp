//===- GraphOrder.cpp - An order for the ops of a graph -------------------===//

#include "pipeline/Analysis/GraphOrder.h"

#include "mlir/IR/Operation.h"

using namespace mlir;
using namespace raddle;

/// Returns the ops of the same block whose results `op` uses, the first last.
static SmallVector<Operation *> getProducers(Operation *op) {
  SmallVector<Operation *> producers;
  op->walk([&](Operation *nested) {
    for (Value operand : nested->getOperands())
      if (Operation *producer = operand.getDefiningOp();
          producer && producer->getBlock() == op->getBlock())
        producers.push_back(producer);
  });
  std::reverse(producers.begin(), producers.end());
  return producers;
}

GraphOrder raddle::orderGraph(Block &block) {
  enum class State { Unseen, OnPath, InCycle, Placed };
  GraphOrder order;
  DenseMap<Operation *, State> states;
  SmallVector<Operation *> path;
  SmallVector<SmallVector<Operation *>> unvisited;

  auto visit = [&](Operation *op) {
    if (states[op] == State::Unseen) {
      states[op] = State::OnPath;
      path.push_back(op);
      unvisited.push_back(getProducers(op));
    } else if (states[op] == State::OnPath) {
      ArrayRef<Operation *> cycle(llvm::find(path, op), path.end());
      if (llvm::any_of(cycle, [&](Operation *member) {
            return states[member] == State::InCycle;
          }))
        return;
      for (Operation *member : cycle)
        states[member] = State::InCycle;
      order.cycles.emplace_back(cycle);
    }
  };

  for (Operation &root : block) {
    visit(&root);
    while (!path.empty()) {
      if (!unvisited.back().empty()) {
        visit(unvisited.back().pop_back_val());
        continue;
      }
      unvisited.pop_back();
      states[path.back()] = State::Placed;
      order.ops.push_back(path.pop_back_val());
    }
  }
  return order;
}
