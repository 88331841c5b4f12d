//===- FragmentEpilogue.h - Finishes sums where wgmma left them -*- C++ -*-===//
//
// Each thread runs the rest of the fusion on its own pairs of sums. Four lanes'
// pairs of 4-byte results fill a sector, so those are stored as they are. Pairs
// of 2-byte results go by `stmatrix` into a small tile of the warp's own, and
// from there by a bulk copy, which runs on while the warp starts its next task.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_PRODUCT_FRAGMENTEPILOGUE_H
#define RADDLE_PIPELINE_SCHEDULE_PRODUCT_FRAGMENTEPILOGUE_H

#include "pipeline/Schedule/Product/Product.h"
#include "pipeline/Schedule/Tiles/TensorMap.h"
#include "pipeline/Schedule/Tiles/Warpgroups.h"

namespace raddle {

class FragmentEpilogue {
  /// Each warp has two tiles, and fills one while the other is copied.
  static constexpr TileLayout kTile{16, 64, 2};
  static constexpr int64_t kTilesPerWarp = 2;

public:
  static constexpr int64_t kBytesPerWarpgroup =
      Warpgroups::kWarps * kTilesPerWarp * kTile.getBytes();

  /// On the host.
  explicit FragmentEpilogue(Product &product);

  /// At the start of the kernel.
  void declare(Warpgroups &block, int64_t consumers);
  /// Finishes a warpgroup's sums, whose rows start at `top` in the task's tile.
  void finish(const Product::Task &task, const LinearForm &top,
              llvm::ArrayRef<mlir::Value> sums);
  /// Before a consumer ends.
  void drain();

private:
  /// The sums of 16 rows of a warp, from `top` and `left` in the task's tile.
  struct Strip {
    const Product::Task &task;
    LinearForm top;
    int64_t left;
    llvm::ArrayRef<mlir::Value> sums;
  };
  /// Calls `visit` with each pair of the strip that is in the result, and
  /// returns what it gives, or else `otherwise`, by pair.
  using Visitor = llvm::function_ref<llvm::SmallVector<mlir::Value>(
      const LinearForm &row, const LinearForm &column, mlir::ValueRange sums)>;
  llvm::SmallVector<mlir::Value>
  visitPairs(const Strip &strip, mlir::ValueRange otherwise, Visitor visit);

  void storeDirectly(const Strip &strip);
  void storeInBulk(const Strip &strip);
  void copyOut(const Strip &strip, TensorMap &map,
               llvm::ArrayRef<mlir::Value> words);
  void waitForReads(int64_t pending);

  Product &product;
  ElementEmitter &emitter;
  /// One for each output, or none.
  llvm::SmallVector<TensorMap, 0> maps;
  Warpgroups *block = nullptr;
  mlir::Value memory;
  /// How many tiles the task has copied out.
  int64_t copies = 0;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_PRODUCT_FRAGMENTEPILOGUE_H
