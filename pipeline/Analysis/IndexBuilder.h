//===- IndexBuilder.h - Index arithmetic on values --------------*- C++ -*-===//
//
// For passes that rewrite IR: each call builds its op at once. The emitters of
// fusions use IndexAlgebra instead, which keeps indices symbolic until one is
// used.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_ANALYSIS_INDEXBUILDER_H
#define RADDLE_PIPELINE_ANALYSIS_INDEXBUILDER_H

#include "mlir/IR/Builders.h"

namespace raddle {

/// Builds signed arithmetic on indices, folding what it can.
class IndexBuilder : public mlir::ImplicitLocOpBuilder {
public:
  /// Inserts before `op`, and at its location.
  explicit IndexBuilder(mlir::Operation *op)
      : ImplicitLocOpBuilder(op->getLoc(), op) {}

  mlir::Value constant(int64_t value);
  mlir::Value materialize(mlir::OpFoldResult value);
  mlir::Value add(mlir::Value lhs, mlir::Value rhs);
  mlir::Value sub(mlir::Value lhs, mlir::Value rhs);
  mlir::Value mul(mlir::Value lhs, mlir::Value rhs);
  mlir::Value min(mlir::Value lhs, mlir::Value rhs);
  mlir::Value max(mlir::Value lhs, mlir::Value rhs);
  /// The operands of these three must not be negative.
  mlir::Value div(mlir::Value lhs, mlir::Value rhs);
  mlir::Value rem(mlir::Value lhs, mlir::Value rhs);
  mlir::Value ceilDiv(mlir::Value lhs, mlir::Value rhs);
  mlir::Value less(mlir::Value lhs, mlir::Value rhs);
  /// Fails the call with `message` unless `condition` holds.
  void check(mlir::Value condition, const llvm::Twine &message);
};

/// Computes an affine expression with `arith` ops, rounding as `affine` does.
/// Unlike upstream's expansion, keeps a division in one op that analyses read.
mlir::Value createAffineExpr(mlir::OpBuilder &builder, mlir::Location loc,
                             mlir::AffineExpr expr, mlir::ValueRange dims,
                             mlir::ValueRange symbols = {});

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_INDEXBUILDER_H
