//===- Combiner.h - Reductions that may be reordered ------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_ANALYSIS_COMBINER_H
#define RADDLE_PIPELINE_ANALYSIS_COMBINER_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

#include <optional>

namespace raddle {

/// Returns how the owner of `use` folds its other operands into that one. To
/// subtract counts as to add.
std::optional<mlir::arith::AtomicRMWKind>
getCombiningKind(mlir::OpOperand &use);

/// How partial results of a reduction are merged. Any part of the reduction can
/// run the payload from `getIdentities`; merging the parts in any order, and
/// then the initial values with them, gives the result.
///
/// The merging op need not be the payload's: parts of `acc - x` are added.
class Combiner {
public:
  /// Fails if the payload has to see the elements in order.
  static std::optional<Combiner> match(mlir::linalg::GenericOp op);

  /// Returns a neutral value for each result.
  llvm::SmallVector<mlir::Value> getIdentities(mlir::OpBuilder &builder,
                                               mlir::Location loc) const;

  /// Merges two partial results, each with a value for each result, or the
  /// initial values with the total.
  llvm::SmallVector<mlir::Value> merge(mlir::OpBuilder &builder,
                                       mlir::Location loc, mlir::ValueRange lhs,
                                       mlir::ValueRange rhs,
                                       bool lhsIsInitial) const;

private:
  static std::optional<Combiner> matchSearch(mlir::linalg::GenericOp op);

  struct Result {
    mlir::Type type;
    mlir::arith::AtomicRMWKind kind;
  };
  llvm::SmallVector<Result, 2> results;
  /// In a search for an extreme value: which result is that value. The other is
  /// where it first occurs, or last if the greater of two positions is kept.
  std::optional<unsigned> extreme;
  /// Whether that search takes a NaN for more extreme than any number.
  bool seeksNan = false;
  /// Whether it compares the positions of equals, the initial one included.
  bool breaksTies = false;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_COMBINER_H
