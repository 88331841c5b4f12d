//===- Builders.h - IR that several passes of Fuse build --------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_FUSE_BUILDERS_H
#define RADDLE_PIPELINE_FUSE_BUILDERS_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinTypes.h"

namespace raddle {

/// Makes a tensor of `type`, with `extents` where that has none.
mlir::Value createEmpty(mlir::OpBuilder &builder, mlir::Location loc,
                        mlir::RankedTensorType type,
                        llvm::ArrayRef<mlir::OpFoldResult> extents);

/// Makes a `linalg.generic` whose elements `element` computes from their
/// indices.
mlir::Value
createGenerate(mlir::OpBuilder &builder, mlir::Location loc,
               mlir::RankedTensorType type,
               llvm::ArrayRef<mlir::OpFoldResult> extents,
               llvm::function_ref<mlir::Value(mlir::ValueRange)> element);

} // namespace raddle

#endif // RADDLE_PIPELINE_FUSE_BUILDERS_H
