//===- PrintFlowGraph.cpp - Show the flow graph ---------------------------===//

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/AsmState.h"
#include "pipeline/Analysis/Dominance.h"
#include "pipeline/Analysis/Liveness.h"
#include "pipeline/Structurize/Passes.h"
#include "llvm/Support/GraphWriter.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_PRINTFLOWGRAPHPASS
#include "pipeline/Structurize/Passes.h.inc"
} // namespace raddle

namespace {
class Printer {
public:
  explicit Printer(func::FuncOp function)
      : function(function), graph(function), dominance(graph), liveness(graph),
        names(function) {
    function.walk<WalkOrder::PreOrder>([&](Block *block) {
      llvm::append_range(values, block->getArguments());
      for (Operation &op : *block)
        llvm::append_range(values, op.getResults());
    });
  }

  void printText(raw_ostream &os);
  void printDot(raw_ostream &os);

private:
  std::string describe(FlowGraph::Point point);
  std::string describe(const FlowGraph::Edge &edge);

  func::FuncOp function;
  FlowGraph graph;
  Dominance dominance;
  Liveness liveness;
  AsmState names;
  SmallVector<Value> values;
};
} // namespace

std::string Printer::describe(FlowGraph::Point point) {
  std::string text;
  llvm::raw_string_ostream os(text);
  Operation *op = graph.getNextOp(point);
  os << "p" << point << " " << (op ? op->getName().getStringRef() : "end");
  if (!dominance.isReachable(point))
    os << ", unreachable";
  if (std::optional<unsigned> above = dominance.getImmediateDominator(point))
    os << ", below p" << *above;
  if (scf::ForallOp forall = graph.getCommonForall(point, point))
    os << ", parallel in p" << graph.before(forall);
  if (op) {
    for (Value operand : op->getOperands()) {
      if (!dominance.dominates(operand, op))
        operand.printAsOperand(os << ", may lack ", names);
    }
  }
  if (point != FlowGraph::kEntry)
    if (scf::ForallOp forall = graph.getSeparatingJoin(point - 1, point))
      os << ", joins p" << graph.before(forall);
  StringRef separator = ", live ";
  for (Value value : values)
    if (liveness.isLiveAt(value, point))
      value.printAsOperand(os << std::exchange(separator, " "), names);
  return text;
}

std::string Printer::describe(const FlowGraph::Edge &edge) {
  std::string text = stringifyEdgeKind(edge.kind).str();
  llvm::raw_string_ostream os(text);
  for (auto [source, target] : edge.forwards) {
    target.printAsOperand(os << ", ", names);
    source.printAsOperand(os << " = ", names);
  }
  return text;
}

void Printer::printText(raw_ostream &os) {
  os << "flow graph of @" << function.getSymName() << "\n";
  for (FlowGraph::Point point : llvm::seq(graph.size())) {
    os << describe(point) << "\n";
    for (const FlowGraph::Edge *edge : graph.successors(point))
      os << "  -> p" << edge->to << " " << describe(*edge) << "\n";
  }
}

void Printer::printDot(raw_ostream &os) {
  using llvm::DOT::EscapeString;
  os << "digraph \"" << EscapeString(function.getSymName().str())
     << "\" {\n  node [shape=box];\n";
  for (FlowGraph::Point point : llvm::seq(graph.size()))
    os << "  p" << point << " [label=\"" << EscapeString(describe(point))
       << "\"];\n";
  for (const FlowGraph::Edge &edge : graph.getEdges())
    os << "  p" << edge.from << " -> p" << edge.to << " [label=\""
       << EscapeString(describe(edge)) << "\"];\n";
  os << "}\n";
}

namespace {
struct PrintFlowGraphPass
    : raddle::impl::PrintFlowGraphPassBase<PrintFlowGraphPass> {
  using Base::Base;

  void runOnOperation() override {
    markAllAnalysesPreserved();
    for (auto function : getOperation().getOps<func::FuncOp>()) {
      Printer printer(function);
      dot ? printer.printDot(llvm::outs()) : printer.printText(llvm::outs());
    }
  }
};
} // namespace
