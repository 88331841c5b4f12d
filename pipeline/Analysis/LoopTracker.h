//===- LoopTracker.h - Follows an op's loops through its users --*- C++ -*-===//
//
// Says, of tensors that are computed from one op's result, which loops of that
// op their axes stand for. For a result indexed by the loops `[b, m, n]`:
//
//   expand_shape of b into 2 x 4      [b / 4, b % 4, m, n]
//   a transpose                       [b / 4, m, b % 4, n]
//   a reduction over the last axis    [b / 4, m, b % 4]
//
// So however a program reshapes and transposes, two elements are known to be of
// the same row. An op that mixes elements in any other way is not followed.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_ANALYSIS_LOOPTRACKER_H
#define RADDLE_PIPELINE_ANALYSIS_LOOPTRACKER_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

#include <optional>

namespace raddle {

class LoopTracker {
public:
  /// The index of a loop or, if `radices` is not empty, one digit of it.
  struct Digit {
    unsigned loop;
    llvm::SmallVector<mlir::OpFoldResult, 2> radices = {};
    unsigned place = 0;

    bool operator==(const Digit &) const = default;
  };
  /// The digits of an axis or of a user's loop, the slowest first. It has none
  /// if its extent is 1, or if it comes from a broadcast.
  using Axis = llvm::SmallVector<Digit, 1>;
  using Axes = llvm::SmallVector<Axis, 0>;

  explicit LoopTracker(mlir::linalg::GenericOp origin);

  /// Follows a generic, a reshape or a cast that reads a followed tensor.
  /// Changes nothing if it fails.
  mlir::LogicalResult follow(mlir::Operation *op);

  /// Takes `loop` of `op`, which has no digit, as one more loop of the origin.
  /// Returns its number there.
  unsigned adopt(mlir::linalg::GenericOp op, unsigned loop);

  /// Undoes `follow`.
  void forget(mlir::Operation *op);

  bool isFollowed(mlir::Value tensor) const { return tensors.contains(tensor); }
  const Axes &getAxes(mlir::Value tensor) const { return tensors.at(tensor); }
  const Axes &getLoops(mlir::Operation *generic) const {
    return generics.at(generic);
  }

  /// Returns the loops that `axes` of a `shape` have, if they have exactly one
  /// element for each point of those.
  static std::optional<llvm::SmallBitVector>
  getCover(const Axes &axes, llvm::ArrayRef<int64_t> shape);

private:
  int64_t getExtent(const Digit &digit) const;
  std::optional<Axes> expand(mlir::tensor::ExpandShapeOp op) const;
  std::optional<Axes> collapse(mlir::tensor::CollapseShapeOp op) const;
  std::optional<Axes> gather(mlir::linalg::GenericOp op) const;
  void record(mlir::linalg::GenericOp op, Axes loops);

  /// Of the origin's loops.
  llvm::SmallVector<int64_t> extents;
  llvm::DenseMap<mlir::Value, Axes> tensors;
  llvm::DenseMap<mlir::Operation *, Axes> generics;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_LOOPTRACKER_H
