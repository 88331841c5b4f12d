//===- FlowGraph.cpp - Where control can go in a function -----------------===//

#include "pipeline/Analysis/FlowGraph.h"

#include "mlir/IR/RegionKindInterface.h"
#include "mlir/Interfaces/ControlFlowInterfaces.h"

using namespace mlir;
using namespace raddle;

FlowGraph::FlowGraph(Operation *root) : root(root) {
  addPoints(root, nullptr);
  for (const Node &node : nodes)
    if (node.next)
      addEdges(node.next);
  for (const Edge &edge : edges) {
    nodes[edge.from].successors.push_back(&edge);
    nodes[edge.to].predecessors.push_back(&edge);
  }
}

void FlowGraph::addPoints(Operation *parent, scf::ForallOp forall) {
  for (Region &region : parent->getRegions()) {
    for (Block &block : region) {
      Point first = size();
      for (Operation &op : block) {
        Point point = size();
        nodes.push_back({&block, &op, forall});
        auto inner = dyn_cast<scf::ForallOp>(op);
        addPoints(&op, inner ? inner : forall);
        spans[&op] = {point, size()};
      }
      spans[&block] = {first, size()};
      nodes.push_back({&block, nullptr, forall});
    }
  }
}

void FlowGraph::addEdge(Point from, Point to, EdgeKind kind, ValueRange sources,
                        ValueRange targets) {
  Edge &edge = edges.emplace_back(Edge{from, to, kind, {}});
  for (auto [source, target] : llvm::zip(sources, targets))
    edge.forwards.push_back({source, target});
}

void FlowGraph::addEdges(Operation *op) {
  if (auto forall = dyn_cast<scf::ForallOp>(op))
    addForallEdges(forall);
  else if (auto branch = dyn_cast<RegionBranchOpInterface>(op))
    addRegionEdges(branch);
  else
    addOpaqueEdges(op);

  for (auto [index, successor] : llvm::enumerate(op->getSuccessors())) {
    ValueRange sources;
    if (auto branch = dyn_cast<BranchOpInterface>(op))
      sources = branch.getSuccessorOperands(index).getForwardedOperands();
    addEdge(after(op), start(successor), EdgeKind::Branch, sources,
            successor->getArguments().take_back(sources.size()));
  }
}

void FlowGraph::addRegionEdges(RegionBranchOpInterface op) {
  auto connect = [&](Point from, RegionSuccessor to, ValueRange sources) {
    bool outside = from == before(op);
    if (to.isParent())
      addEdge(from, after(op), outside ? EdgeKind::Step : EdgeKind::Exit,
              sources, to.getSuccessorInputs());
    else if (!to.getSuccessor()->empty())
      addEdge(from, start(&to.getSuccessor()->front()),
              outside ? EdgeKind::Enter : EdgeKind::Repeat, sources,
              to.getSuccessorInputs());
  };

  SmallVector<RegionSuccessor> targets;
  op.getSuccessorRegions(RegionBranchPoint::parent(), targets);
  for (RegionSuccessor target : targets)
    connect(before(op), target, op.getEntrySuccessorOperands(target));

  for (Region &region : op->getRegions()) {
    for (Block &block : region) {
      auto exit = dyn_cast<RegionBranchTerminatorOpInterface>(block.back());
      if (!exit)
        continue;
      targets.clear();
      op.getSuccessorRegions(exit, targets);
      for (RegionSuccessor target : targets)
        connect(end(&block), target, exit.getSuccessorOperands(target));
    }
  }
}

void FlowGraph::addForallEdges(scf::ForallOp op) {
  Block *body = op.getBody();
  addEdge(before(op), after(op), EdgeKind::Step, op.getOutputs(),
          op.getResults());
  addEdge(before(op), start(body), EdgeKind::Fork, op.getOutputs(),
          op.getRegionIterArgs());
  // One iteration may start after another has finished.
  addEdge(end(body), start(body), EdgeKind::Repeat);
  addEdge(end(body), after(op), EdgeKind::Join, op.getRegionIterArgs(),
          op.getResults());
}

void FlowGraph::addOpaqueEdges(Operation *op) {
  bool runsOnce = isa<scf::InParallelOp>(op);
  if (!runsOnce)
    addEdge(before(op), after(op), EdgeKind::Step);

  SmallVector<Point> entries, exits;
  for (Region &region : op->getRegions()) {
    if (!region.empty())
      entries.push_back(start(&region.front()));
    for (Block &block : region)
      if (block.hasNoSuccessors())
        exits.push_back(end(&block));
  }
  for (Point entry : entries)
    addEdge(before(op), entry, EdgeKind::Enter);
  for (Point exit : exits) {
    addEdge(exit, after(op), EdgeKind::Exit);
    if (!runsOnce)
      for (Point entry : entries)
        addEdge(exit, entry, EdgeKind::Repeat);
  }
}

FlowGraph::Point FlowGraph::definition(Value value) const {
  if (Operation *op = value.getDefiningOp())
    return after(op);
  return start(value.getParentBlock());
}

scf::ForallOp FlowGraph::getCommonForall(Point a, Point b) const {
  scf::ForallOp forall = nodes[a].forall;
  while (forall && !isInside(b, forall))
    forall = nodes[before(forall)].forall;
  return forall;
}

scf::ForallOp FlowGraph::getSeparatingJoin(Point from, Point to) const {
  scf::ForallOp outermost;
  for (scf::ForallOp forall = nodes[from].forall;
       forall && !isInside(to, forall); forall = nodes[before(forall)].forall)
    outermost = forall;
  return outermost;
}

StringRef raddle::stringifyEdgeKind(FlowGraph::EdgeKind kind) {
  static constexpr StringLiteral kNames[] = {
      "step", "branch", "enter", "repeat", "exit", "fork", "join"};
  return kNames[static_cast<size_t>(kind)];
}

bool raddle::isGraphRegion(Region &region) {
  return !mayHaveSSADominance(region);
}
