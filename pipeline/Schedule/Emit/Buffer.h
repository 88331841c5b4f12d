//===- Buffer.h - Memory as emitters see it ---------------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_SCHEDULE_EMIT_BUFFER_H
#define RADDLE_PIPELINE_SCHEDULE_EMIT_BUFFER_H

#include "pipeline/Schedule/Emit/IndexAlgebra.h"

namespace raddle {

/// A strided window of a flat, aligned memref. Sizes count elements.
struct Buffer {
  /// Describes `memref`, which has `extents`, by way of the views that made it.
  static Buffer describe(mlir::OpBuilder &builder, IndexAlgebra &index,
                         mlir::Value memref,
                         llvm::ArrayRef<LinearForm> extents);

  /// Returns the same buffer in terms of another builder's atoms.
  Buffer lift(IndexAlgebra &index) const;

  LinearForm getAddress(IndexAlgebra &index,
                        llvm::ArrayRef<LinearForm> indices) const;

  mlir::Value flat;
  /// The length of `flat`.
  LinearForm size;
  LinearForm offset;
  Indices strides;
};

/// Allocates a flat memref of `count` elements, for one kernel to leave its
/// partial results to the next. The caller frees it.
mlir::Value createScratch(mlir::OpBuilder &builder, mlir::Location loc,
                          IndexAlgebra &index, mlir::Type element,
                          const LinearForm &count);

/// Loads from a flat memref, as vectors where addresses are aligned neighbours.
llvm::SmallVector<mlir::Value>
createLoads(mlir::OpBuilder &builder, mlir::Location loc, IndexAlgebra &index,
            mlir::Value flat, llvm::ArrayRef<LinearForm> addresses);

/// Stores to a flat memref, as vectors where addresses are aligned neighbours.
/// Returns how many elements were stored one by one.
int64_t createStores(mlir::OpBuilder &builder, mlir::Location loc,
                     IndexAlgebra &index, mlir::Value flat,
                     llvm::ArrayRef<LinearForm> addresses,
                     llvm::ArrayRef<mlir::Value> values);

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_EMIT_BUFFER_H
