//===- AttentionEmitter.h - What an attention's program says ----*- C++ -*-===//
//
// To its kernels, an attention is `batches` times `rows` queries, each over the
// `keys` of its batch. This class has all that depends on the program: where a
// row is, which keys it sees, how its scores are adjusted, and what becomes of
// its totals.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_ATTENTION_ATTENTIONEMITTER_H
#define RADDLE_PIPELINE_SCHEDULE_ATTENTION_ATTENTIONEMITTER_H

#include "pipeline/Analysis/Attention.h"
#include "pipeline/Schedule/Tiles/Matrix.h"

namespace raddle {

class KeyBounds;

class AttentionEmitter {
public:
  /// The most columns that `storeColumns` takes.
  static constexpr int64_t kRun = 4;

  /// A number of rows that is not static may have a bound, which the caller
  /// checks.
  AttentionEmitter(ElementEmitter &emitter, const Attention &attention,
                   std::optional<int64_t> rowBound = std::nullopt);

  ElementEmitter &emitter;
  const Attention &attention;
  LinearForm batches, rows, keys;
  std::optional<int64_t> mostRows;
  /// The head sizes of the keys and of the values.
  int64_t depth, columns;
  /// The keys are the side of their matrix, and the k of the values'.
  Matrix queryMatrix, keyMatrix, valueMatrix;

  /// Whether both factors of a product are f16, or bf16, or f32 that may be
  /// rounded to TF32.
  bool scoresOnTensorCores() const;
  bool weighsOnTensorCores() const;

  /// A query. One past the last stands for the last.
  struct Row {
    /// Indices of the loops that `attention.loops` has.
    Indices loops;
    mlir::Value exists;
  };
  Row getRow(const LinearForm &batch, const LinearForm &row);

  /// Returns the batch of the keys, or of the values, that a batch reads.
  LinearForm getKeyBatch(const LinearForm &batch) const {
    return batch * group;
  }
  LinearForm getValueBatch(const LinearForm &batch);

  /// Returns `count` elements of a query.
  Lanes getQuery(const Row &row, const LinearForm &first, int64_t count);

  /// Whether some rows see no keys before, or after, some key.
  bool hasBegins = false, hasEnds = false;
  /// The keys that a row may see, which `adjust` takes for granted.
  struct Span {
    LinearForm begin, end;
    /// Whether the mask hides all keys by a finite value, so that they all
    /// weigh the same.
    mlir::Value isLevel;
  };
  Span getSpan(const Row &row);

  /// Whether `adjust` reads memory or has much to do.
  bool isAdjustedHeavily() const;
  /// Returns what `adjust` needs beside the products of a row and some keys.
  /// Other work can hide its loads.
  llvm::SmallVector<Lanes, 0> fetch(const Row &row,
                                    llvm::ArrayRef<LinearForm> at);
  /// Takes those products to scores, but for a constant factor.
  void adjust(llvm::ArrayRef<Lanes> fetched,
              llvm::MutableArrayRef<mlir::Value> values);

  /// The weight of an adjusted score s is `exp2(getSlope() * (s - maximum))`.
  double getSlope() const;
  /// Whether a maximum may be so large that it must be subtracted first.
  bool mayBeHuge() const;
  mlir::Value createMax(mlir::Value lhs, mlir::Value rhs);

  /// Takes a row's greatest adjusted score and the sum of its weights. Returns
  /// the factor for `storeColumns`.
  mlir::Value finish(const Row &row, mlir::Value maximum, mlir::Value sum);
  bool hasRowOutputs() const;
  /// After `finish`: stores the outputs that have an element for each row.
  void storeRow(const Row &row);
  /// After `finish`: stores outputs from adjacent weighted sums of values.
  void storeColumns(const Row &row, mlir::Value factor, const LinearForm &first,
                    mlir::ValueRange sums);

  mlir::Value getFloat(double value);
  mlir::Value convert(mlir::Value value, mlir::Type type);

private:
  Point place(ElementEmitter &at, const LoopTracker::Axes &axes,
              llvm::ArrayRef<LinearForm> loops) const;
  Lanes evaluate(ElementEmitter &at, mlir::OpOperand &operand,
                 llvm::ArrayRef<Indices> loops) const;
  int64_t findGroup();
  bool readMask(ElementEmitter &at, mlir::OpOperand &step, const Indices &loops,
                double hidden, KeyBounds &bounds) const;
  std::optional<double> findFill(ElementEmitter &at, const Indices &loops);
  void planScoring(ElementEmitter &at);
  mlir::Value runOnMaximum(const Row &row,
                           llvm::ArrayRef<mlir::OpOperand *> some,
                           mlir::Value maximum);

  mlir::linalg::GenericOp scores, context;
  mlir::OpBuilder &builder;
  mlir::Location loc;
  IndexAlgebra &index;
  /// How many of the program's batches make one, as they share their keys.
  int64_t group = 1;
  /// The steps of the scoring that bound the keys, and what they make of a
  /// score outside the bounds.
  Attention::Steps masks;
  double fill = -INFINITY;
  /// The steps that are run, and the factor that stands for the others.
  Attention::Steps steps;
  double scale = 1;
  bool hasInitialScores = false;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_ATTENTION_ATTENTIONEMITTER_H
