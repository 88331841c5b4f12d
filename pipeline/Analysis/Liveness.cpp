//===- Liveness.cpp - Which values will still be used ---------------------===//

#include "pipeline/Analysis/Liveness.h"

using namespace mlir;
using namespace raddle;

using Point = FlowGraph::Point;

DenseSet<Point> Liveness::findLivePoints(Value value) const {
  DenseSet<Point> live;
  SmallVector<Point> worklist;
  auto reach = [&](Point point) {
    if (live.insert(point).second)
      worklist.push_back(point);
  };

  // The walk back stops at the definition or, where that has no place in the
  // order, at the start of its graph.
  Region *home = value.getParentRegion();
  bool unordered = isGraphRegion(*home);
  Point first =
      unordered ? graph.start(value.getParentBlock()) : graph.definition(value);
  for (Operation *user : value.getUsers())
    reach(unordered ? graph.end(value.getParentBlock()) : graph.before(user));

  // A graph that only captures the value is covered by its repeat edge.
  while (!worklist.empty()) {
    Point point = worklist.pop_back_val();
    if (point != first)
      for (const FlowGraph::Edge *edge : graph.predecessors(point))
        reach(edge->from);
  }
  return live;
}

bool Liveness::isLiveAt(Value value, Point point) {
  auto [entry, isNew] = livePoints.try_emplace(value);
  if (isNew)
    entry->second = findLivePoints(value);
  return entry->second.contains(point);
}
