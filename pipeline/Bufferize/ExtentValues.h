//===- ExtentValues.h - Each tensor's shape, as values ----------*- C++ -*-===//
//
// A buffer is allocated from values, and must fit when it is written. So where
// Fuse/Extents.h has linear forms and moves checks up, this has the program's
// own values, and the stretch of the program in which two of them are equal.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_BUFFERIZE_EXTENTVALUES_H
#define RADDLE_PIPELINE_BUFFERIZE_EXTENTVALUES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/DenseSet.h"

namespace raddle::bufferize {

using Shape = llvm::SmallVector<mlir::OpFoldResult, 4>;

/// Returns `value` as an index attribute if it is a constant.
mlir::OpFoldResult foldConstant(mlir::OpFoldResult value);

/// The extents of each tensor outside fusions, as constants and as values that
/// are defined no later than the tensor.
class ExtentValues {
public:
  /// Also leaves a `tensor.dim` only right after an argument, or after a result
  /// or region argument whose shape varies, so that asking for a tensor's shape
  /// does not keep its buffer in use.
  explicit ExtentValues(mlir::func::FuncOp function);

  Shape get(mlir::Value tensor) const { return shapes.at(tensor); }
  void set(mlir::Value tensor, Shape shape) {
    shapes[tensor] = std::move(shape);
  }

  /// Returns true if a result or region argument of a branch or loop may have
  /// different shapes, depending on where control came from.
  bool varies(mlir::Value tensor) const { return varying.contains(tensor); }

  /// Returns true if two shapes are known to be equal by the time that `op`
  /// runs. A later check is no help: what is written before it must fit.
  bool areEqualAt(mlir::Operation *op, const Shape &lhs,
                  const Shape &rhs) const;

private:
  class Solver;
  /// For a stretch of time, an extent equals an earlier one.
  struct Equality {
    mlir::OpFoldResult leader;
    unsigned first, last;
  };

  llvm::DenseMap<mlir::Operation *, unsigned> times;
  llvm::DenseMap<mlir::Value, llvm::SmallVector<Equality, 1>> equalities;
  llvm::DenseMap<mlir::Value, Shape> shapes;
  llvm::DenseSet<mlir::Value> varying;
};

} // namespace raddle::bufferize

#endif // RADDLE_PIPELINE_BUFFERIZE_EXTENTVALUES_H
