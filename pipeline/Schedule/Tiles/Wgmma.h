//===- Wgmma.h - The asynchronous products of a warpgroup -------*- C++ -*-===//
//
// One `wgmma` adds 64 x n sums over 32 bytes of k, for n up to 256. Warp w has
// rows 16w to 16w + 15. Of each 8 columns, lane l has four sums as with
// `mma.sync`: rows l / 4 and l / 4 + 8, columns 2 * (l % 4) and the next.
//
//   wgmma.fence(sums); wgmma.multiply(..., sums) ...; wgmma.commit();
//   wgmma.wait(0, sums);
//
// Between a product and its wait, only other products may touch its registers.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_TILES_WGMMA_H
#define RADDLE_PIPELINE_SCHEDULE_TILES_WGMMA_H

#include "pipeline/Schedule/Tiles/OperandTile.h"

namespace raddle {

class Wgmma {
public:
  static constexpr int64_t kRows = 64;

  /// `type` is f16, bf16, i8, or f32 for TF32. Only the first two can be read
  /// from tiles whose lines do not run along k.
  Wgmma(ElementEmitter &emitter, mlir::Type type)
      : emitter(emitter), type(type) {}

  /// The elements of k in one product.
  int64_t getDepth() const;

  /// Where an operand is: in shared memory, or if it is the left one, in four
  /// 32-bit registers, laid out as for `mma.sync`.
  struct Operand {
    llvm::SmallVector<mlir::Value, 4> registers;
    bool isAlongK = true;
  };
  /// Describes the part of a tile that starts at `side` and `k`.
  Operand describe(const OperandTile &tile, const LinearForm &stage,
                   const LinearForm &side, int64_t k);

  /// Lets products use `registers`, as other instructions have left them.
  void fence(llvm::MutableArrayRef<mlir::Value> registers);
  /// Starts to add a product to `sums`, of which there are n / 2, or unless
  /// `accumulates`, to replace them.
  void multiply(const Operand &lhs, const Operand &rhs,
                llvm::MutableArrayRef<mlir::Value> sums,
                bool accumulates = true);
  /// Makes a group of the products since the last.
  void commit();
  /// Waits until at most `pending` groups run. `registers` are then free.
  void wait(int64_t pending, llvm::MutableArrayRef<mlir::Value> registers = {});

private:
  void emit(llvm::StringRef text, llvm::MutableArrayRef<mlir::Value> updated,
            llvm::ArrayRef<mlir::Value> inputs = {});

  ElementEmitter &emitter;
  mlir::Type type;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_TILES_WGMMA_H
