//===- AttentionGrid.h - Divides an attention among blocks ------*- C++ -*-===//
//
// A block has a tile of rows of one batch, and visits the tiles of keys that
// any of those rows can see. If that makes too few blocks, as in decoding,
// several share the keys. Each then stores its maximum and its sums, and a
// second kernel merges them in a fixed order.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_ATTENTION_ATTENTIONGRID_H
#define RADDLE_PIPELINE_SCHEDULE_ATTENTION_ATTENTIONGRID_H

#include "pipeline/Schedule/Attention/AttentionEmitter.h"
#include "pipeline/Schedule/Emit/Team.h"
#include "pipeline/Schedule/Tiles/OperandTile.h"

namespace raddle {

/// The parameters of an attention's schedule.
struct AttentionTile {
  int64_t rows, keys;
  /// The warps among which the rows are divided.
  int64_t warps;
  /// How many tiles of the keys, and of the values, shared memory holds.
  int64_t stages;
};

class AttentionGrid {
public:
  /// A multiprocessor can run `resident` blocks at once.
  AttentionGrid(AttentionEmitter &program, Team &team,
                const AttentionTile &tile, int64_t resident);

  AttentionEmitter &program;
  const AttentionTile tile;

  /// What a block does.
  struct Job {
    LinearForm batch, firstRow, split;
    /// Its tiles of keys. There are none unless `begin < end`.
    LinearForm begin, end;
  };
  /// Launches `body`, and then the merging if there is any.
  void
  launch(int64_t threads,
         llvm::function_ref<void(const Job &, const LinearForm &thread)> body);

  /// Returns the least or the greatest of the lanes' `tiles`, in all of them.
  LinearForm reduceInWarp(llvm::ArrayRef<LinearForm> tiles, bool greatest);

  /// Has `threads` put some rows of the block's queries into `queries`, padded
  /// with zeros. They go through registers, where the program may compute them.
  void copyQueries(const Job &job, const OperandTile &queries,
                   const LinearForm &firstRow, int64_t rows,
                   const LinearForm &thread, int64_t threads);

  /// Weighted sums of adjacent columns of the values.
  struct Run {
    LinearForm column;
    llvm::SmallVector<mlir::Value, AttentionEmitter::kRun> sums;
  };
  /// Stores a thread's part of a row. Of the threads that share it, `member` is
  /// zero in one.
  void store(const Job &job, const LinearForm &row, const LinearForm &member,
             mlir::Value maximum, mlir::Value sum, llvm::ArrayRef<Run> runs);

  /// Returns what to subtract from the scores of a row with this maximum.
  mlir::Value getShift(mlir::Value maximum);
  /// Returns the weight of `score`.
  mlir::Value getWeight(mlir::Value score, mlir::Value shift);
  mlir::Value createExp2(mlir::Value exponent);

private:
  LinearForm chooseSplits(int64_t resident);
  int64_t chooseBatchesAtOnce() const;
  Job getJob(const LinearForm &block, const LinearForm &lane);
  void forEachPiece(
      llvm::ArrayRef<Run> runs,
      llvm::function_ref<void(const LinearForm &, mlir::ValueRange)> body);
  void finish(const AttentionEmitter::Row &row, const LinearForm &member,
              mlir::Value maximum, mlir::Value sum, llvm::ArrayRef<Run> runs);
  void merge();

  Team &team;
  mlir::OpBuilder &builder;
  mlir::Location loc;
  IndexAlgebra &index;
  LinearForm rowTiles, splits;
  /// For each row and split: a record of the sums of values, the maximum and
  /// the sum of weights.
  mlir::Value partials;
  int64_t paddedColumns, recordLength;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_ATTENTION_ATTENTIONGRID_H
