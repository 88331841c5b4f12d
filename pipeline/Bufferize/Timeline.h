//===- Timeline.h - What may still run after an op --------------*- C++ -*-===//
//
// Numbers the ops of a structured function in the order of the text, and keeps
// the uses of each tensor sorted by that number. Liveness says that a value is
// still needed; this says by which uses, and whether in a later trip of a loop,
// and stays right while copies are inserted.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_BUFFERIZE_TIMELINE_H
#define RADDLE_PIPELINE_BUFFERIZE_TIMELINE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/DenseMap.h"

namespace raddle::bufferize {

bool isTensor(mlir::Value value);
/// Returns true for scf.if and scf.index_switch.
bool isBranch(mlir::Operation *op);
/// Returns true for scf.for, scf.while and scf.forall.
bool isLoop(mlir::Operation *op);
/// Calls `visit` on the ops inside `root`, outer ones first, but not on those
/// inside fusions. It may erase the op that it is given, if that has no region.
void walkOutsideFusions(mlir::Operation *root,
                        llvm::function_ref<void(mlir::Operation *)> visit);

/// A point in a function, relative to an op.
struct Moment {
  enum Phase {
    /// The op has yet to read its operands.
    Before,
    /// The op has read its operands, and its regions have yet to run.
    During,
    /// The op is a loop whose trips are under way.
    Repeating,
    After
  };
  mlir::Operation *op;
  Phase phase;
};

class Timeline {
public:
  explicit Timeline(mlir::func::FuncOp function);

  /// Gives a new op its time: just before that of `next`.
  void adopt(mlir::Operation *op, mlir::Operation *next);
  /// Moves `op`, which has no regions, up to just before `next`.
  void move(mlir::Operation *op, mlir::Operation *next);
  /// Returns true if `op` has been adopted or moved.
  bool isAdopted(mlir::Operation *op) const { return spans.at(op).first % 2; }
  /// Makes `operand` a use of `value`.
  void redirect(mlir::OpOperand &operand, mlir::Value value);

  bool precedes(mlir::Operation *first, mlir::Operation *second) const;
  /// Returns true if `block` is inside `op`, at any depth.
  bool isInside(mlir::Block *block, mlir::Operation *op) const;
  /// Returns the innermost loop, or forall, around `block`.
  mlir::Operation *getLoopAround(mlir::Block *block) const;
  mlir::Operation *getForallAround(mlir::Block *block) const;

  /// Returns the outermost loop that is under way at `moment` and in all of
  /// whose trips `value` is the same.
  mlir::Operation *getRepeatingLoop(mlir::Value value, Moment moment) const;

  /// Returns true if `test` holds for a use of `value` that may run after
  /// `moment`. It is also given the loop in another trip of which the use may
  /// run, or null. An op that only names a tensor as its destination is no use.
  bool
  anyLaterUse(mlir::Value value, Moment moment,
              llvm::function_ref<bool(mlir::OpOperand &, mlir::Operation *)>
                  test) const;
  bool isUsedLater(mlir::Value value, Moment moment) const;
  /// Returns true if all the uses of `value` come before `op` in the text.
  bool endsBefore(mlir::Value value, mlir::Operation *op) const;

  /// Moves the ops that compute `values`, which are scalars, above `op`, and
  /// returns true, if that is safe. The values must be defined in the block of
  /// `op` or around it.
  bool hoist(mlir::ValueRange values, mlir::Operation *op, unsigned depth = 0);
  /// Moves above `op` the operands of the slice or element that `access` names,
  /// and the checks of them, so that it can be touched that early. Both ops are
  /// in one block.
  bool hoistWindow(mlir::Operation *access, mlir::Operation *op);

private:
  struct Span {
    unsigned first, last;
  };
  struct Use {
    unsigned time;
    mlir::OpOperand *operand;
  };
  struct BlockInfo {
    mlir::Operation *loop = nullptr;
    mlir::Operation *forall = nullptr;
    /// The assertions of the block, with the times that they had at first.
    llvm::SmallVector<std::pair<unsigned, mlir::Operation *>, 0> checks;
  };

  void number(mlir::Block &block, mlir::Operation *loop,
              mlir::Operation *forall);

  unsigned clock = 0;
  llvm::DenseMap<mlir::Operation *, Span> spans;
  llvm::DenseMap<mlir::Value, llvm::SmallVector<Use, 2>> uses;
  llvm::DenseMap<mlir::Block *, BlockInfo> blocks;
};

} // namespace raddle::bufferize

#endif // RADDLE_PIPELINE_BUFFERIZE_TIMELINE_H
