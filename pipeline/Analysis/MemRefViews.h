//===- MemRefViews.h - Memrefs that are views of others ---------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_ANALYSIS_MEMREFVIEWS_H
#define RADDLE_PIPELINE_ANALYSIS_MEMREFVIEWS_H

#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace raddle {

/// Returns the memref that the first result of `op` is a view of, or null.
inline mlir::Value getViewSource(mlir::Operation *op) {
  using namespace mlir;
  if (auto view = dyn_cast<ViewLikeOpInterface>(op))
    return view.getViewSource();
  if (isa<memref::ExtractStridedMetadataOp, memref::TransposeOp>(op))
    return op->getOperand(0);
  return nullptr;
}

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_MEMREFVIEWS_H
