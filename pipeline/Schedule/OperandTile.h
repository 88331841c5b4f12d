//===- OperandTile.h - A product's operand in shared memory -----*- C++ -*-===//
//
// A tile keeps the orientation that its operand has in global memory, so that
// it is copied in 16-byte chunks. A line is a run of adjacent elements. The
// chunks of each line are permuted by its number, so that the same chunk of 8
// successive lines lies in 8 different groups of banks. With 4 chunks a line:
//
//   lines 0, 1:  0 1 2 3      lines 4, 5:  2 3 0 1
//   lines 2, 3:  1 0 3 2      lines 6, 7:  3 2 1 0
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_OPERANDTILE_H
#define RADDLE_PIPELINE_SCHEDULE_OPERANDTILE_H

#include "pipeline/Analysis/Contraction.h"
#include "pipeline/Schedule/ElementEmitter.h"

namespace raddle {

/// One operand of a contraction as a matrix: its `side` (m or n) by `k`.
class OperandTile {
public:
  /// Finds out how the operand is best copied. `needsAlongK` fixes its
  /// orientation.
  OperandTile(ElementEmitter &emitter, const Contraction &contraction,
              bool isLhs, bool needsAlongK);

  mlir::Type getElementType() const;
  /// Whether a line runs along k.
  bool isAlongK() const { return alongK; }
  /// Whether it is copied with `cp.async`, or else through registers.
  bool isAsynchronous() const { return copyWidth != 0; }
  /// The elements of a chunk.
  int64_t getChunk() const;

  void setShape(int64_t side, int64_t k);
  int64_t getBytes() const;
  /// Gives it `memory`, a flat memref with room for all its stages.
  void setMemory(mlir::Value memory) { this->memory = memory; }
  mlir::Value getMemory() const { return memory; }

  /// Returns where an element of the tile is in `memory`.
  LinearForm getAddress(const LinearForm &stage, const LinearForm &side,
                        const LinearForm &k) const;

  struct Origin {
    LinearForm batch, side, k;
  };
  /// Has `threads` copy the tile at `origin`, with zeros past the operand's
  /// end.
  void copy(const Origin &origin, const LinearForm &stage,
            const LinearForm &thread, int64_t threads);

private:
  llvm::SmallVector<Point, 0> getLine(ElementEmitter &at, Origin origin,
                                      int64_t count) const;
  std::optional<ElementEmitter::Place>
  locateRun(ElementEmitter &at, const Origin &origin, int64_t width) const;
  int64_t findCopyWidth();
  mlir::Value isInside(const Origin &origin);
  mlir::LogicalResult copyAsynchronously(const Origin &origin,
                                         const LinearForm &address);
  void copyThroughRegisters(Origin origin, const LinearForm &address,
                            int64_t width);

  ElementEmitter &emitter;
  const Contraction &contraction;
  mlir::OpOperand &operand;
  llvm::ArrayRef<unsigned> sideLoops;
  bool alongK = true;
  /// The elements of one `cp.async`, or 0.
  int64_t copyWidth = 0;
  int64_t lines = 0, lineLength = 0;
  mlir::Value memory;
};

/// Returns the extents of some of a contraction's loops.
Indices getExtentsOf(ElementEmitter &emitter, const Contraction &contraction,
                     llvm::ArrayRef<unsigned> loops);

/// Sets the indices of `loops` to those that are at `position` in them.
void placeLoops(ElementEmitter &emitter, const Contraction &contraction,
                llvm::ArrayRef<unsigned> loops, const LinearForm &position,
                Point &point);

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_OPERANDTILE_H
