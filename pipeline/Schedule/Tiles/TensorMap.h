//===- TensorMap.h - Bulk copies of tiles on sm_90 --------------*- C++ -*-===//
//
// The tensor memory accelerator copies a box of a matrix whose lines are evenly
// spaced, and clips it at the matrix's end. So of each group of loops this
// takes the innermost ones that step through memory as one. The others, and the
// batch, only decide where the matrix begins, which is a coordinate of each
// copy: see `raddle.tensor_map`.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_TILES_TENSORMAP_H
#define RADDLE_PIPELINE_SCHEDULE_TILES_TENSORMAP_H

#include "pipeline/Schedule/Tiles/OperandTile.h"

namespace raddle {

/// Returns an index as the `i32` that NVVM's ops take.
mlir::Value getInt32(ElementEmitter &emitter, const LinearForm &form);

/// Returns a pointer to an element of a flat memref in shared memory.
mlir::Value getSharedPointer(ElementEmitter &emitter, mlir::Value memory,
                             const LinearForm &element);

class TensorMap {
public:
  /// Finds the element that a point of the op's loops stands for.
  using Locator =
      std::function<std::optional<ElementEmitter::Place>(const Point &)>;

  /// On the host: describes a matrix whose lines run along its `k` or its
  /// `side`, unless bulk copies cannot address it.
  static std::optional<TensorMap> find(ElementEmitter &emitter,
                                       const Matrix &matrix, bool alongK,
                                       Locator locate);
  static std::optional<TensorMap> find(ElementEmitter &emitter,
                                       const OperandTile &tile);

  /// Whether every tile of this shape is one box for each panel.
  bool fits(const TileLayout &layout) const;

  /// At the start of a kernel: makes the map for tiles of `layout`. The blocks
  /// of a `cluster` each load a share of a tile, for all.
  void declareLoads(const TileLayout &layout, int64_t cluster = 1);
  void declareStores(const TileLayout &layout);

  /// In one thread: starts to copy the tile at `origin` to a stage of `memory`.
  /// The bytes are counted by `barrier`, in each block of the cluster, in which
  /// this block has `rank`.
  void load(const Matrix::Position &origin, mlir::Value memory,
            const LinearForm &stage, mlir::Value barrier,
            const LinearForm &rank = 0);
  /// In one thread: starts to copy the other way, as part of its next group.
  void store(const Matrix::Position &origin, mlir::Value memory,
             const LinearForm &stage);

private:
  /// The innermost loops of a group that step through memory as one.
  struct Axis {
    llvm::SmallVector<unsigned, 4> loops;
    LinearForm extent = 1, stride = 0;
    bool isWholeGroup = true;
  };

  TensorMap(ElementEmitter &emitter, const Matrix &matrix, Locator locate)
      : emitter(&emitter), matrix(matrix), locate(std::move(locate)) {}

  Axis findAxis(llvm::ArrayRef<unsigned> group, const Point &anywhere);
  LinearForm getStart(Point point);
  void declare(const TileLayout &layout, bool writes);
  llvm::SmallVector<mlir::Value> getCoordinates(const Matrix::Position &origin,
                                                const LinearForm &line,
                                                int64_t place);

  ElementEmitter *emitter;
  Matrix matrix;
  Locator locate;
  Axis across, along;
  /// The operands of the map, as values of the host.
  mlir::Value buffer, lines, length, stride;

  TileLayout layout;
  int64_t cluster = 1;
  mlir::Value map;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_TILES_TENSORMAP_H
