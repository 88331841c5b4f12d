//===- ElementFlow.h - How an op passes elements on -------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_ANALYSIS_ELEMENTFLOW_H
#define RADDLE_PIPELINE_ANALYSIS_ELEMENTFLOW_H

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/OpDefinition.h"

namespace raddle {

struct ElementFlows {
  /// Each element of `target` may be one of `source`.
  struct Flow {
    mlir::Value source, target;
  };
  /// `value` is `first`, or that plus a multiple of `step`, and is below `end`.
  /// With no `end` it is a position in some tensor.
  struct Counter {
    mlir::Value value;
    mlir::OpFoldResult first, end, step;
    bool isUnsigned = false;
  };

  void add(mlir::ValueRange sources, mlir::Value target) {
    for (mlir::Value source : sources)
      flows.push_back({source, target});
  }
  /// Notes that `value` is a position along an axis, whose extent may be null.
  void addPosition(mlir::Value value, mlir::OpFoldResult extent);

  llvm::SmallVector<Flow> flows;
  llvm::SmallVector<Counter> counters;
};

/// Returns true if the iterations of `forall` insert, between them, every
/// element of its output `shared`, which has the extents `shape`.
bool insertsEverywhere(mlir::scf::ForallOp forall, mlir::BlockArgument shared,
                       llvm::ArrayRef<mlir::OpFoldResult> shape);

/// Attaches ElementFlowOpInterface to the ops of `tensor`, `linalg`, `scf`,
/// `bufferization` and `raddle`.
void registerElementFlows(mlir::DialectRegistry &registry);

} // namespace raddle

#include "pipeline/Analysis/ElementFlowInterface.h.inc"

#endif // RADDLE_PIPELINE_ANALYSIS_ELEMENTFLOW_H
