//===- OperandTile.h - A product's operand in shared memory -----*- C++ -*-===//
//
// A tile keeps the orientation that its operand has in global memory, so that
// it is copied in 16-byte chunks. A line is a run of adjacent elements. Long
// lines are cut into panels of at most 128 bytes, which lie one after another.
//
// The chunks of each line are permuted by its number, so that the same chunk of
// 8 successive lines lies in 8 different groups of banks. With 4 chunks a line:
//
//   lines 0, 1:  0 1 2 3      lines 4, 5:  2 3 0 1
//   lines 2, 3:  1 0 3 2      lines 6, 7:  3 2 1 0
//
// This is the layout that bulk copies write and `wgmma` reads, too.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_TILES_OPERANDTILE_H
#define RADDLE_PIPELINE_SCHEDULE_TILES_OPERANDTILE_H

#include "pipeline/Schedule/Tiles/Matrix.h"

#include <functional>

namespace raddle {

/// Where the elements of a tile are in shared memory.
struct TileLayout {
  /// Swizzles repeat after this many bytes, so tiles are aligned to it.
  static constexpr int64_t kAlignment = 1024;

  int64_t getChunk() const;
  int64_t getPanelLength() const;
  constexpr int64_t getBytes() const { return lines * length * elementBytes; }

  /// Returns where an element is among tiles that lie one after another.
  LinearForm getAddress(IndexAlgebra &index, const LinearForm &tile,
                        const LinearForm &line, const LinearForm &place) const;
  /// The same without the permutation, which the hardware applies by itself.
  LinearForm getPlainAddress(IndexAlgebra &index, const LinearForm &tile,
                             const LinearForm &line,
                             const LinearForm &place) const;

  int64_t lines = 0, length = 0, elementBytes = 0;
};

/// Tiles of a Matrix, some of its `side` by some of its `k`, in several stages.
class OperandTile {
public:
  using Origin = Matrix::Position;
  using Converter = std::function<mlir::Value(mlir::Value)>;

  /// Finds out how the operand is best copied. `needsAlongK` fixes its
  /// orientation. If `convert` is given, it makes a `type` of each element.
  OperandTile(ElementEmitter &emitter, Matrix matrix, bool needsAlongK = false,
              mlir::Type type = {}, Converter convert = {});

  const Matrix &getMatrix() const { return matrix; }
  mlir::Type getElementType() const { return type; }
  /// Whether a line runs along k.
  bool isAlongK() const { return alongK; }
  /// Whether the tile has the operand's own elements.
  bool isVerbatim() const { return !convert; }
  /// Whether loading its elements is all that it takes to get them.
  bool isOnlyMoved() const { return onlyMoved; }
  /// Whether it is copied with `cp.async`, or else through registers.
  bool isAsynchronous() const { return copyWidth != 0; }
  bool isCopiedInChunks() const { return copyWidth == getChunk(); }
  /// The elements of a chunk.
  int64_t getChunk() const { return layout.getChunk(); }

  void setShape(int64_t side, int64_t k);
  const TileLayout &getLayout() const { return layout; }
  /// The bytes of one stage.
  int64_t getBytes() const { return layout.getBytes(); }
  /// Gives it `memory`, a flat memref with room for all its stages.
  void setMemory(mlir::Value memory) { this->memory = memory; }
  mlir::Value getMemory() const { return memory; }

  /// Returns where an element of the tile is in `memory`.
  LinearForm getAddress(const LinearForm &stage, const LinearForm &side,
                        const LinearForm &k) const;

  /// Has `threads` copy the tile at `origin`, which is inside the operand, with
  /// zeros past the operand's end.
  void copy(const Origin &origin, const LinearForm &stage,
            const LinearForm &thread, int64_t threads);

  /// The two halves of a copy through registers, between which other work can
  /// hide the loads.
  struct Fetched {
    Indices addresses;
    Lanes values;
  };
  Fetched fetch(const Origin &origin, const LinearForm &stage,
                const LinearForm &thread, int64_t threads);
  void put(const Fetched &fetched);

private:
  /// Some adjacent elements of a line: the first, and its address in `memory`.
  struct Run {
    Origin from;
    LinearForm address;
  };
  Run getRun(const Origin &origin, const LinearForm &stage,
             const LinearForm &line, const LinearForm &place) const;
  llvm::SmallVector<Point, 0> getPoints(ElementEmitter &at, Origin origin,
                                        int64_t count) const;
  bool hasRuns(ElementEmitter &at, int64_t width) const;
  int64_t findCopyWidth();
  mlir::Value isInside(const Origin &origin);
  void copyAsynchronously(const Run &run);
  mlir::Value loadElement(const Origin &from);
  Lanes evaluateRun(const Origin &from, int64_t width);

  ElementEmitter &emitter;
  Matrix matrix;
  mlir::Type type;
  Converter convert;
  bool alongK = true, onlyMoved = false;
  /// Whether its lines run across those in global memory.
  bool isTransposed = false;
  /// The elements of one `cp.async`, or 0.
  int64_t copyWidth = 0;
  TileLayout layout;
  mlir::Value memory;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_TILES_OPERANDTILE_H
