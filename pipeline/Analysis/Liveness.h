//===- Liveness.h - Which values will still be used -------------*- C++ -*-===//
//
// A value is live at a point if some path from there reaches a use of it
// without passing its definition. So a value that a loop or a forall captures
// is live all through the body, and one that only the other arm of a branch
// uses is not. In a graph region any op may come last, so a value that is used
// there is live in all of it.
//
// A value's points are found on first request, in time linear in their number.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_ANALYSIS_LIVENESS_H
#define RADDLE_PIPELINE_ANALYSIS_LIVENESS_H

#include "pipeline/Analysis/FlowGraph.h"

#include "llvm/ADT/DenseSet.h"

namespace raddle {

class Liveness {
public:
  explicit Liveness(const FlowGraph &graph) : graph(graph) {}

  bool isLiveAt(mlir::Value value, FlowGraph::Point point);

private:
  llvm::DenseSet<FlowGraph::Point> findLivePoints(mlir::Value value) const;

  const FlowGraph &graph;
  llvm::DenseMap<mlir::Value, llvm::DenseSet<FlowGraph::Point>> livePoints;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_LIVENESS_H
