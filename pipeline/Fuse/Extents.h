//===- Extents.h - The extents of every tensor in a function ----*- C++ -*-===//

#ifndef RADDLE_PIPELINE_FUSE_EXTENTS_H
#define RADDLE_PIPELINE_FUSE_EXTENTS_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "pipeline/Analysis/LinearForm.h"

namespace raddle {

using Shape = llvm::SmallVector<LinearForm, 4>;

/// Knows each tensor's extents as linear forms of the values that they were
/// made from, and which of those the program has asserted to be equal.
class Extents {
public:
  /// Changes `function`: a `tensor.dim` stays only on an argument, or on what a
  /// loop or branch may resize, and asserted equalities move up in their block
  /// as far as they can. Leaves dead arithmetic behind.
  explicit Extents(mlir::func::FuncOp function);

  /// Returns the extents of `tensor`, simplified by the equalities in force.
  Shape get(mlir::Value tensor) const;

  /// Like `get`, but returns what the operands of its op imply, even where its
  /// type has a number.
  Shape getImplied(mlir::Value tensor) const;

  /// Returns the extents of the loops of `op`.
  Shape getLoops(mlir::linalg::GenericOp op) const;

  /// Reads an index, simplified by the equalities in force.
  LinearForm read(mlir::OpFoldResult index) const {
    return simplify(LinearForm::of(index));
  }
  LinearForm simplify(const LinearForm &form) const;

  /// Puts in force the equality that `op` asserts, if it does.
  void learnFrom(mlir::Operation *op);

  /// Forgets, when it ends, the equalities learned since it began.
  class Scope {
  public:
    explicit Scope(Extents &extents)
        : extents(extents), size(extents.equalities.size()) {}
    ~Scope() {
      while (extents.equalities.size() > size)
        extents.equalities.pop_back();
    }

  private:
    Extents &extents;
    size_t size;
  };

private:
  void visit(mlir::Block &block);
  void measure(mlir::Value tensor);
  void connect(mlir::Operation *op);
  void resolveCarriedExtents();

  llvm::DenseMap<mlir::Value, Shape> shapes;
  /// For the extent of a tensor that a loop or a branch gives: the tensors that
  /// may arrive there, and the axis.
  llvm::MapVector<mlir::Value,
                  llvm::SmallVector<std::pair<mlir::Value, size_t>, 2>>
      carried;
  /// What an atom equals, in terms of earlier ones.
  llvm::MapVector<mlir::Value, LinearForm> equalities;
};

/// Returns the product of `factors`, building a multiplication if need be.
LinearForm createProduct(mlir::OpBuilder &builder, mlir::Location loc,
                         llvm::ArrayRef<LinearForm> factors);

} // namespace raddle

#endif // RADDLE_PIPELINE_FUSE_EXTENTS_H
