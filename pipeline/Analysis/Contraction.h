//===- Contraction.h - Recognizes matrix products ---------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_ANALYSIS_CONTRACTION_H
#define RADDLE_PIPELINE_ANALYSIS_CONTRACTION_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

#include <optional>

namespace raddle {

/// A `linalg.generic` that computes `out[b, m, n] += lhs[b, m, k] * rhs[b, k,
/// n]`, where each letter stands for any number of loops and the operands are
/// indexed by any function of theirs. A convolution is one too.
struct Contraction {
  /// Recognizes a contraction that reuses each operand's elements often enough
  /// to be worth tiling. A matrix-vector product is better off as a reduction.
  static std::optional<Contraction> match(mlir::linalg::GenericOp op);
  /// Recognizes one however short its sides are.
  static std::optional<Contraction> matchAnySize(mlir::linalg::GenericOp op);

  /// Returns the type in which tensor cores can multiply it, or null: f16, bf16
  /// or i8 if that holds both factors exactly, or f32 if TF32 is allowed.
  mlir::Type getTensorCoreType() const;

  /// Returns true if the products that `op` sums may have TF32 factors.
  static bool allowsTf32(mlir::linalg::GenericOp op);

  /// Returns whether `factor` is just its operand's element, of `type`.
  static bool isElement(mlir::Value factor, mlir::Type type);
  /// Computes `factor` from its operand's `element`, as a `type` that holds it.
  static mlir::Value castElement(mlir::OpBuilder &builder, mlir::Value element,
                                 mlir::Value factor, mlir::Type type);

  mlir::linalg::GenericOp op;
  /// The output's last axis, which is contiguous, belongs to `rhs` if to
  /// either operand.
  mlir::OpOperand *lhs, *rhs;
  /// The factors of the product in the payload: the operands' elements, after
  /// any casts.
  mlir::Value lhsFactor, rhsFactor;
  /// Loops, the slowest first.
  llvm::SmallVector<unsigned> batch, m, n, k;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_CONTRACTION_H
