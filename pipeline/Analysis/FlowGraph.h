//===- FlowGraph.h - Where control can go in a function ---------*- C++ -*-===//
//
// One graph for branches, structured control flow and foralls alike. A block
// of n ops has n + 1 points, one before each op and one at its end:
//
//        p0 --fork--> p1 --step--> p2 --step--> p3 --join--> p4
//   scf.forall {       ^    %a = ...    in_parallel |     }
//                      +-----------repeat-----------+
//
// Points are numbered in the order of the text, so those inside an op lie
// between `before(op)` and `after(op)`. An op whose regions are not control
// flow, or are unknown, may run them in any order and any number of times. Any
// change to the function invalidates the graph.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_ANALYSIS_FLOWGRAPH_H
#define RADDLE_PIPELINE_ANALYSIS_FLOWGRAPH_H

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Operation.h"

#include <vector>

namespace raddle {

class FlowGraph {
public:
  using Point = unsigned;

  enum class EdgeKind {
    Step,   ///< Over one op, without running its regions.
    Branch, ///< To another block of the same region.
    Enter,  ///< From before an op into one of its regions.
    Repeat, ///< From the end of a region to the start of one of the same op.
    Exit,   ///< From the end of a region to after its op.
    Fork,   ///< Into the body of a forall.
    Join,   ///< Out of the body of a forall, once all iterations are done.
  };

  /// Along an edge, `target` takes the value of `source`.
  struct Forward {
    mlir::Value source;
    mlir::Value target;
  };

  struct Edge {
    Point from;
    Point to;
    EdgeKind kind;
    llvm::SmallVector<Forward, 0> forwards;
  };

  /// Builds the graph of the regions of `root`. Also an analysis for passes.
  explicit FlowGraph(mlir::Operation *root);
  FlowGraph(const FlowGraph &) = delete;
  FlowGraph &operator=(const FlowGraph &) = delete;

  mlir::Operation *getRoot() const { return root; }
  unsigned size() const { return nodes.size(); }
  static constexpr Point kEntry = 0;

  Point before(mlir::Operation *op) const { return spans.at(op).first; }
  Point after(mlir::Operation *op) const { return spans.at(op).second; }
  Point start(mlir::Block *block) const { return spans.at(block).first; }
  Point end(mlir::Block *block) const { return spans.at(block).second; }

  /// Returns the first point at which `value` exists.
  Point definition(mlir::Value value) const;

  mlir::Block *getBlock(Point point) const { return nodes[point].block; }

  /// Returns the op that follows `point`, or null at the end of a block.
  mlir::Operation *getNextOp(Point point) const { return nodes[point].next; }

  llvm::ArrayRef<Edge> getEdges() const { return edges; }
  llvm::ArrayRef<const Edge *> successors(Point point) const {
    return nodes[point].successors;
  }
  llvm::ArrayRef<const Edge *> predecessors(Point point) const {
    return nodes[point].predecessors;
  }

  /// Returns the innermost forall whose iterations may be at `a` and at `b` at
  /// the same time, or null if the two points never run together.
  mlir::scf::ForallOp getCommonForall(Point a, Point b) const;

  /// Returns the outermost forall around `from` but not around `to`, or null.
  /// Control passes its join on every way from the one to the other.
  mlir::scf::ForallOp getSeparatingJoin(Point from, Point to) const;

private:
  struct Node {
    mlir::Block *block;
    mlir::Operation *next;
    mlir::scf::ForallOp forall;
    llvm::SmallVector<const Edge *, 2> successors = {};
    llvm::SmallVector<const Edge *, 2> predecessors = {};
  };

  void addPoints(mlir::Operation *parent, mlir::scf::ForallOp forall);
  void addEdge(Point from, Point to, EdgeKind kind,
               mlir::ValueRange sources = {}, mlir::ValueRange targets = {});
  void addEdges(mlir::Operation *op);
  void addRegionEdges(mlir::RegionBranchOpInterface op);
  void addForallEdges(mlir::scf::ForallOp op);
  void addOpaqueEdges(mlir::Operation *op);
  bool isInside(Point point, mlir::Operation *op) const {
    return before(op) < point && point < after(op);
  }

  mlir::Operation *root;
  std::vector<Node> nodes;
  std::vector<Edge> edges;
  llvm::DenseMap<llvm::PointerUnion<mlir::Operation *, mlir::Block *>,
                 std::pair<Point, Point>>
      spans;
};

llvm::StringRef stringifyEdgeKind(FlowGraph::EdgeKind kind);

/// Returns true if the ops of `region` have no order.
bool isGraphRegion(mlir::Region &region);

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_FLOWGRAPH_H
