//===- GraphOrder.h - An order for the ops of a graph -----------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_ANALYSIS_GRAPHORDER_H
#define RADDLE_PIPELINE_ANALYSIS_GRAPHORDER_H

#include "mlir/IR/Block.h"

namespace raddle {

struct GraphOrder {
  /// Each op after those whose results it, or a region of it, uses. Otherwise
  /// the order of the text is kept.
  llvm::SmallVector<mlir::Operation *> ops;

  /// Cycles that share no op. In each, an op uses the next and the last the
  /// first. If there is any, `ops` is no order.
  llvm::SmallVector<llvm::SmallVector<mlir::Operation *>> cycles;
};

/// Orders the ops of a block of a graph region, in linear time.
GraphOrder orderGraph(mlir::Block &block);

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_GRAPHORDER_H
