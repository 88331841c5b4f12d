//===- OnlineSoftmax.h - The rows of an attention in registers --*- C++ -*-===//
//
// After Dao, "FlashAttention-2" (2023). For each tile of keys, a row takes
//
//   m' = max(m, scores)      weights = exp(scores - m')      c = exp(m - m')
//   l' = c * l + sum(weights)                  o' = c * o + weights x values
//
// Scores, weights and o are laid out as the tensor cores lay out their sums. A
// warp has strips of 16 rows, which are divided into squares of 8 columns. Lane
// l has four elements of each square: rows l / 4 and l / 4 + 8, columns
// 2 * (l % 4) and the next. So four lanes share a row, and two successive
// squares of weights are the left operand of the next product as they lie.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_ATTENTION_ONLINESOFTMAX_H
#define RADDLE_PIPELINE_SCHEDULE_ATTENTION_ONLINESOFTMAX_H

#include "pipeline/Schedule/Attention/AttentionGrid.h"

namespace raddle {

class OnlineSoftmax {
public:
  static constexpr int64_t kStripRows = 16, kSquareColumns = 8;
  /// The depth of one product on the tensor cores.
  static constexpr int64_t kStep = 16;
  /// The lanes that share a row, and a lane's elements of a square.
  static constexpr int64_t kQuad = 4, kSquare = 4;

  using Values = llvm::SmallVector<mlir::Value>;

  /// For the thread that is `lane` of `warp`, which counts the block's warps
  /// that have rows.
  OnlineSoftmax(AttentionGrid &grid, const AttentionGrid::Job &job,
                const LinearForm &warp, const LinearForm &lane);

  /// This warp's first row in the block's tile, and its strips.
  LinearForm firstRow;
  int64_t strips;

  /// The thread has two rows of each strip. Returns one's place in the tile.
  LinearForm getRow(int64_t row);
  /// Returns the column of the thread's i-th element of a row.
  LinearForm getColumn(int64_t i);
  /// Returns the thread's i-th element of a row of `matrix`.
  mlir::Value &get(llvm::MutableArrayRef<mlir::Value> matrix, int64_t row,
                   int64_t i) const;

  /// Returns a matrix of zeros.
  Values getZeros(int64_t columns);
  /// Returns m and the thread's part of l, for each row, before any key.
  Values getInitialState();

  /// Starts the loads of masks and biases that the next `update` needs.
  void fetch(const LinearForm &tile);
  /// Turns the products for a tile of keys into weights, and updates `state`.
  /// Returns c for each row.
  Values update(const LinearForm &tile,
                llvm::MutableArrayRef<mlir::Value> scores,
                llvm::MutableArrayRef<mlir::Value> state);
  /// Multiplies each row of o by its c.
  void correct(llvm::MutableArrayRef<mlir::Value> sums,
               llvm::ArrayRef<mlir::Value> corrections);
  /// Rounds the weights of 16 keys to a 16-bit type: four registers for each
  /// strip.
  Values pack(llvm::ArrayRef<mlir::Value> weights, int64_t firstKey,
              mlir::Type type);

  /// For the stores, a thread has runs of four adjacent columns. Returns the
  /// first column of its i-th run.
  LinearForm getRunColumn(int64_t i);
  /// Exchanges elements so that the threads have their runs.
  void formRuns(llvm::MutableArrayRef<mlir::Value> sums);
  /// Stores o, which is in runs.
  void store(llvm::ArrayRef<mlir::Value> state,
             llvm::MutableArrayRef<mlir::Value> sums);

private:
  int64_t getRows() const { return 2 * strips; }
  void adjust(llvm::MutableArrayRef<mlir::Value> scores);
  void mask(const LinearForm &tile, llvm::MutableArrayRef<mlir::Value> scores);
  mlir::Value reduceInQuad(mlir::Value value, bool isMaximum);

  AttentionGrid &grid;
  AttentionEmitter &program;
  AttentionGrid::Job job;
  LinearForm lane;
  mlir::OpBuilder &builder;
  mlir::Location loc;
  IndexAlgebra &index;
  bool isRagged;
  llvm::SmallVector<AttentionEmitter::Row, 0> rows;
  llvm::SmallVector<AttentionEmitter::Span, 0> spans;
  /// For each row.
  llvm::SmallVector<llvm::SmallVector<Lanes, 0>, 0> fetched;
  /// The tiles of which all the warp's rows see all keys.
  LinearForm firstWhole, endWhole;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_ATTENTION_ONLINESOFTMAX_H
