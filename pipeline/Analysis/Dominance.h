//===- Dominance.h - Which points lie on every path -------------*- C++ -*-===//
//
// Dominance on the flow graph. It sees through regions, so that the test of an
// scf.while dominates what follows the loop, and it respects their kinds: the
// ops of a graph region have no order, and each dominates all of the others.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_ANALYSIS_DOMINANCE_H
#define RADDLE_PIPELINE_ANALYSIS_DOMINANCE_H

#include "pipeline/Analysis/FlowGraph.h"

#include <optional>

namespace raddle {

class Dominance {
public:
  using Point = FlowGraph::Point;

  explicit Dominance(const FlowGraph &graph);

  bool isReachable(Point point) const { return rank[point] != kUnreached; }

  /// Returns true if every path from the entry to `b` passes `a`.
  bool dominates(Point a, Point b) const;

  /// Returns true if `value` may be used by `user`, as far as paths go.
  bool dominates(mlir::Value value, mlir::Operation *user) const {
    return dominates(graph.definition(value), graph.before(user));
  }

  /// Returns the nearest other point on every path to `point`.
  std::optional<Point> getImmediateDominator(Point point) const;

private:
  static constexpr unsigned kUnreached = ~0U;

  const FlowGraph &graph;
  std::vector<Point> parent;
  /// A point dominates those whose rank is in [rank, rank + extent).
  std::vector<unsigned> rank, extent;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_DOMINANCE_H
