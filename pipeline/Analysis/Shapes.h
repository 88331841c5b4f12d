//===- Shapes.h - The extents that an op gives its results ------*- C++ -*-===//
//
// Fuse and Schedule have to agree on these. They differ in where they keep the
// extents of tensors, and in how they build a product of two.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_ANALYSIS_SHAPES_H
#define RADDLE_PIPELINE_ANALYSIS_SHAPES_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "pipeline/Analysis/LinearForm.h"

namespace raddle {

/// Returns the sizes of a slice along the axes that it does not drop.
template <typename SliceOp>
llvm::SmallVector<mlir::OpFoldResult, 4> getKeptSizes(SliceOp slice) {
  llvm::SmallBitVector dropped = slice.getDroppedDims();
  llvm::SmallVector<mlir::OpFoldResult, 4> sizes;
  for (auto [axis, size] : llvm::enumerate(slice.getMixedSizes()))
    if (!dropped.test(axis))
      sizes.push_back(size);
  return sizes;
}

/// Gives the extents of a tensor that has been seen before.
using ShapeLookup =
    llvm::function_ref<llvm::SmallVector<LinearForm, 4>(mlir::Value)>;

/// Returns the extents that the operands of its op imply for `tensor`, even
/// where its type has a number, or nothing if they imply none. `read` gives the
/// form of an index operand, and `multiply` that of a product.
std::optional<llvm::SmallVector<LinearForm, 4>>
inferShape(mlir::OpResult tensor, ShapeLookup shapeOf,
           llvm::function_ref<LinearForm(mlir::OpFoldResult)> read,
           llvm::function_ref<LinearForm(llvm::ArrayRef<LinearForm>)> multiply);

/// Returns the extents of the loops of `op`: a constant where any operand has
/// one.
llvm::SmallVector<LinearForm, 4> inferLoopExtents(mlir::linalg::GenericOp op,
                                                  ShapeLookup shapeOf);

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_SHAPES_H
