//===- Matrix.h - A tensor as a batch of matrices ---------------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_SCHEDULE_TILES_MATRIX_H
#define RADDLE_PIPELINE_SCHEDULE_TILES_MATRIX_H

#include "pipeline/Schedule/Emit/ElementEmitter.h"

namespace raddle {

/// An operand of a `linalg.generic`, with the op's loops in three groups, each
/// the slowest first. The operand depends on no other loop.
struct Matrix {
  /// An element, by its row-major position in each group.
  struct Position {
    LinearForm batch, side, k;
  };

  mlir::linalg::GenericOp getOp() const {
    return llvm::cast<mlir::linalg::GenericOp>(operand->getOwner());
  }
  /// Returns the extents of some of the op's loops, and their product.
  Indices getExtents(ElementEmitter &emitter,
                     llvm::ArrayRef<unsigned> loops) const;
  LinearForm getSize(ElementEmitter &emitter,
                     llvm::ArrayRef<unsigned> loops) const;
  /// Returns the point of the op's loops that reads an element.
  Point getPoint(ElementEmitter &emitter, const Position &position) const;

  mlir::OpOperand *operand;
  llvm::SmallVector<unsigned, 4> batch, side, k;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_TILES_MATRIX_H
