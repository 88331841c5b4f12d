//===- Scan.h - Reductions that show their running values -------*- C++ -*-===//
//
// A scan is a `linalg.generic` with one reduction loop and two kinds of output:
// accumulators, as in any reduction, and running outputs, which have an element
// for every point of the loops. A cumulative sum is
//
//   ins (i, j)   outs (i), (i, j)   ^bb0(x, sum, _): yield sum + x, sum + x
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_ANALYSIS_SCAN_H
#define RADDLE_PIPELINE_ANALYSIS_SCAN_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace raddle {

/// Returns true if `operand` is a running output of a generic.
bool isRunning(mlir::OpOperand &operand);
/// Returns true if `tensor` is the result for one.
bool isRunning(mlir::Value tensor);

bool isScan(mlir::linalg::GenericOp op);

/// Returns how a reduction or a scan indexes its accumulators.
mlir::AffineMap getRowMap(mlir::linalg::GenericOp op);

/// Replaces `op` by one without some results, whose initial values only they
/// may depend on.
mlir::linalg::GenericOp dropResults(mlir::linalg::GenericOp op,
                                    const llvm::BitVector &dropped);

/// Makes, before `scan`, the reduction that has only its accumulators.
mlir::linalg::GenericOp createTotals(mlir::linalg::GenericOp scan);

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_SCAN_H
