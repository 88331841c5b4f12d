//===- Dominance.cpp - Which points lie on every path ---------------------===//
//
// The iteration of Cooper, Harvey and Kennedy, "A Simple, Fast Dominance
// Algorithm" (2001), followed by a numbering of the tree for quick answers.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Analysis/Dominance.h"

using namespace mlir;
using namespace raddle;

using Point = FlowGraph::Point;

static std::vector<Point> getPostOrder(const FlowGraph &graph) {
  std::vector<Point> order;
  std::vector<bool> seen(graph.size());
  SmallVector<std::pair<Point, unsigned>> path = {{FlowGraph::kEntry, 0}};
  seen[FlowGraph::kEntry] = true;
  while (!path.empty()) {
    auto &[point, visited] = path.back();
    if (visited == graph.successors(point).size()) {
      order.push_back(path.pop_back_val().first);
      continue;
    }
    Point next = graph.successors(point)[visited++]->to;
    if (!seen[next]) {
      seen[next] = true;
      path.push_back({next, 0});
    }
  }
  return order;
}

Dominance::Dominance(const FlowGraph &graph)
    : graph(graph), parent(graph.size(), kUnreached),
      rank(graph.size(), kUnreached), extent(graph.size(), 1) {
  if (graph.size() == 0)
    return;
  std::vector<Point> postOrder = getPostOrder(graph);
  ArrayRef<Point> belowEntry = ArrayRef(postOrder).drop_back();
  std::vector<unsigned> position(graph.size());
  for (auto [index, point] : llvm::enumerate(postOrder))
    position[point] = index;
  auto meet = [&](Point a, Point b) {
    while (a != b) {
      Point &deeper = position[a] < position[b] ? a : b;
      deeper = parent[deeper];
    }
    return a;
  };

  parent[FlowGraph::kEntry] = FlowGraph::kEntry;
  for (bool changed = true; changed;) {
    changed = false;
    for (Point point : llvm::reverse(belowEntry)) {
      Point common = kUnreached;
      // Late edges first: a run of exits then meets in one walk up the tree.
      for (const auto *edge : llvm::reverse(graph.predecessors(point)))
        if (parent[edge->from] != kUnreached)
          common = common == kUnreached ? edge->from : meet(common, edge->from);
      changed |= std::exchange(parent[point], common) != common;
    }
  }

  std::vector<unsigned> offset(graph.size());
  for (Point point : belowEntry) {
    offset[point] = extent[parent[point]];
    extent[parent[point]] += extent[point];
  }
  rank[FlowGraph::kEntry] = 0;
  for (Point point : llvm::reverse(belowEntry))
    rank[point] = rank[parent[point]] + offset[point];
}

bool Dominance::dominates(Point a, Point b) const {
  if (!isReachable(b))
    return true;
  if (!isReachable(a))
    return false;
  Block *block = graph.getBlock(a);
  if (isGraphRegion(*block->getParent()))
    a = graph.start(block);
  return rank[a] <= rank[b] && rank[b] < rank[a] + extent[a];
}

std::optional<Point> Dominance::getImmediateDominator(Point point) const {
  if (point == FlowGraph::kEntry || !isReachable(point))
    return std::nullopt;
  return parent[point];
}
