//===- OrderGraphs.cpp - Graph regions become ordered code ----------------===//
//
// Needs:      graphs without cycles (raddle-check-language).
// Guarantees: no raddle.graph; every definition precedes its uses.
//
//===----------------------------------------------------------------------===//

#include "dialects/Raddle.h"
#include "mlir/IR/PatternMatch.h"
#include "pipeline/Analysis/GraphOrder.h"
#include "pipeline/Input/Passes.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_ORDERGRAPHSPASS
#include "pipeline/Input/Passes.h.inc"
} // namespace raddle

namespace {
struct OrderGraphsPass : raddle::impl::OrderGraphsPassBase<OrderGraphsPass> {
  void runOnOperation() override {
    // Outermost first: a cycle through a nested graph is one of the outer.
    SmallVector<GraphOp> graphs;
    getOperation().walk<WalkOrder::PreOrder>(
        [&](GraphOp graph) { graphs.push_back(graph); });

    IRRewriter rewriter(&getContext());
    for (GraphOp graph : graphs) {
      GraphOrder order = orderGraph(*graph.getBody());
      if (!order.cycles.empty()) {
        emitError(order.cycles.front().front()->getLoc(), "cycle in a graph");
        return signalPassFailure();
      }
      for (Operation *op : ArrayRef(order.ops).drop_back())
        op->moveBefore(graph);
      rewriter.replaceOp(graph, order.ops.back()->getOperands());
    }
  }
};
} // namespace
