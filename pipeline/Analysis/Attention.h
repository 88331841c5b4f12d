//===- Attention.h - Recognizes attention by its dataflow -------*- C++ -*-===//
//
//   s = sum over d of q[row, d] * k[key, d]
//   x = scoring(s)                 any pointwise steps: scale, masks, biases
//   m = max over keys of x
//   o = sum over keys of weighting(x) * v[key, column]
//
// A weighting shifts x by values of its row, takes the exponential, and scales
// that by values of its row. Whatever those values are,
//
//   weighting(x) = exp(slope * (x - m)) * weighting(m).
//
// So a kernel sums with the first factor alone, which it can do online, and
// then runs the program's own steps once for each row, on m. That covers
// normalizing before or after the second product, and every guard for rows in
// which all keys are masked. Other sums over the keys work in the same way.
//
// The steps may be divided among generics in any way, with any reshapes and
// transposes between them.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_ANALYSIS_ATTENTION_H
#define RADDLE_PIPELINE_ANALYSIS_ATTENTION_H

#include "pipeline/Analysis/LoopTracker.h"

namespace raddle {

/// Marks a `raddle.fusion` whose first reduction starts an attention.
inline constexpr llvm::StringLiteral kAttentionAttrName = "raddle.attention";

struct Attention {
  /// The greatest head size, of the keys and of the values.
  static constexpr int64_t kMaxHeadSize = 256;

  /// Recognizes the attention whose first product is `op`.
  static std::optional<Attention> match(mlir::linalg::GenericOp op);

  /// Scalar ops of payloads that each take the result of the one before, by
  /// this operand. Conversions to a wider type are left out.
  using Steps = llvm::SmallVector<mlir::OpOperand *>;

  /// A reduction over the keys: the maximum, a sum of weightings, or a test for
  /// a key that is not masked.
  struct Statistic {
    mlir::linalg::GenericOp op;
    /// From x to the element that is reduced.
    Steps steps;
    /// Combines that with the accumulator.
    mlir::Operation *combiner;
  };

  /// Returns true if `tensor`, a result of one of `ops`, has one element for
  /// each row, or for each row and column.
  bool hasRows(mlir::Value tensor) const;
  bool hasColumns(mlir::Value tensor) const;

  /// The two products.
  mlir::linalg::GenericOp scores, context;
  mlir::OpOperand *query = nullptr, *key = nullptr, *value = nullptr;

  /// Loops of `scores`, the slowest first. Keys and values do not vary with
  /// `rowLoops`.
  llvm::SmallVector<unsigned, 4> batchLoops, rowLoops, depthLoops;
  unsigned keyLoop = 0;
  /// What `loops` calls the columns of the values.
  unsigned columnLoop = 0;
  /// The loops of `context` over the keys and over the columns.
  unsigned contextKeyLoop = 0, contextColumnLoop = 0;

  Steps scoring, weighting;
  double slope = 1;
  /// The type to which the weights are rounded.
  mlir::Type weightType;
  /// The scalar op that reduces x to m.
  mlir::Operation *maximum = nullptr;
  /// In order.
  llvm::SmallVector<Statistic, 2> statistics;

  /// In order: `scores`, and the ops that follow from it within a row.
  llvm::SmallVector<mlir::Operation *> ops;
  LoopTracker loops;

  explicit Attention(mlir::linalg::GenericOp scores)
      : scores(scores), loops(scores) {}
};

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_ATTENTION_H
