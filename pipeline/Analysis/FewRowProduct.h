//===- FewRowProduct.h - Products that memory limits ------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_ANALYSIS_FEWROWPRODUCT_H
#define RADDLE_PIPELINE_ANALYSIS_FEWROWPRODUCT_H

#include "pipeline/Analysis/Contraction.h"

namespace raddle {

/// On a fusion: whether its product is only run with 1 to 16 rows, or never.
inline constexpr llvm::StringLiteral kFewRowsAttrName = "raddle.few_rows";

/// A contraction with one side so short that its time goes into reading the
/// other operand. Whichever way round it was written, it is taken as
///
///   out[batch, row, column] += activations[batch, row, k]
///                              * weights[batch, column, k]
struct FewRowProduct {
  static constexpr int64_t kMaxRows = 16;

  /// Also recognizes one whose rows may be few, if only a call can tell.
  static std::optional<FewRowProduct> match(mlir::linalg::GenericOp op);

  struct Side {
    mlir::OpOperand *operand;
    mlir::Value factor;
    llvm::SmallVector<unsigned> loops;
  };
  Contraction contraction;
  Side activations, weights;
  /// The most rows that it has, if they are known to be few.
  std::optional<int64_t> rows;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_FEWROWPRODUCT_H
