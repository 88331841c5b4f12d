//===- ElementAnalysis.h - Sparse analyses of all elements ------*- C++ -*-===//
//
// A base for forward analyses on MLIR's DataFlowSolver, in which the lattice of
// a tensor describes all its elements. Upstream's follows control flow and
// stops at any other region. This one follows the edges of the flow graph and
// the flows of ElementFlowOpInterface alike, so a subclass says only what ops
// compute.
//
// Every branch is taken to be possible. A lattice of unbounded height must
// widen in its `join`.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_ANALYSIS_ELEMENTANALYSIS_H
#define RADDLE_PIPELINE_ANALYSIS_ELEMENTANALYSIS_H

#include "mlir/Analysis/DataFlow/SparseAnalysis.h"
#include "pipeline/Analysis/ElementFlow.h"

namespace raddle {

class ElementAnalysis : public mlir::DataFlowAnalysis {
public:
  using DataFlowAnalysis::DataFlowAnalysis;

  mlir::LogicalResult initialize(mlir::Operation *top) override;
  mlir::LogicalResult visit(mlir::ProgramPoint *point) override;

protected:
  virtual mlir::dataflow::AbstractSparseLattice *
  getLattice(mlir::Value value) = 0;

  /// Joins into the results of `op`, which has no regions, what it computes.
  /// This is called again whenever the lattice of an operand changes.
  virtual void visitOperation(mlir::Operation *op) = 0;
  /// The same for a counter and its bounds.
  virtual void visitCounter(const ElementFlows::Counter &counter) = 0;
  /// Says that `value` may be anything: either since it comes from outside, or
  /// since the analysis cannot follow the op that makes it.
  virtual void setUnknown(mlir::Value value, bool isFromOutside) = 0;

private:
  void initializeBlock(mlir::Block &block);
  void passOn(mlir::ValueRange sources);
  bool isComputed(mlir::Operation *op) const;

  llvm::DenseMap<mlir::Value, llvm::SmallVector<mlir::Value, 1>> targets;
  /// The values that are described by flows or by a counter.
  llvm::DenseSet<mlir::Value> described;
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<ElementFlows::Counter, 1>>
      counters;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_ELEMENTANALYSIS_H
