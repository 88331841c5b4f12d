//===- Mma.h - The products of a warp ---------------------------*- C++ -*-===//
//
// One `mma.sync` adds 16 x 8 sums over 32 bytes of k, and lane l has those in
// rows l / 4 and l / 4 + 8, columns 2 * (l % 4) and the next.
//
// One `ldmatrix` reads a square of four 8 x 16-byte matrices: the fragment of
// the left operand for one `mma.sync`, or of the right for two. It transposes
// them if the tile's lines do not run along k.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_TILES_MMA_H
#define RADDLE_PIPELINE_SCHEDULE_TILES_MMA_H

#include "pipeline/Schedule/Tiles/OperandTile.h"

namespace raddle {

class Mma {
public:
  static constexpr int64_t kRows = 16, kColumns = 8, kSums = 4;

  /// `type` is f16, bf16, i8, or f32 for TF32.
  Mma(ElementEmitter &emitter, mlir::Type type)
      : emitter(emitter), type(type) {}

  /// The elements of k in one product.
  int64_t getDepth() const;

  /// Returns the four registers of the square at `side` and `k`, in the order
  /// that products take them. Only a tile of i8 must have its lines along k.
  llvm::SmallVector<mlir::Value> loadSquare(const OperandTile &tile, bool isLhs,
                                            const LinearForm &stage,
                                            LinearForm side, LinearForm k,
                                            const LinearForm &thread);

  /// Adds the product of four registers and two to `sums`.
  void accumulate(mlir::ValueRange lhs, mlir::ValueRange rhs,
                  llvm::MutableArrayRef<mlir::Value> sums);

private:
  ElementEmitter &emitter;
  mlir::Type type;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_TILES_MMA_H
