//===- Wishes.h - Where each tensor is going --------------------*- C++ -*-===//
//
// A copy is saved each time that a tensor is computed in the place where it has
// to end up. One walk from the last op to the first finds that place: the
// window that the tensor is inserted into, the buffer that a loop carries it
// in, or that of the result of a branch. A wish is granted only where that
// endangers nothing.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_BUFFERIZE_WISHES_H
#define RADDLE_PIPELINE_BUFFERIZE_WISHES_H

#include "pipeline/Bufferize/ExtentValues.h"
#include "pipeline/Bufferize/Timeline.h"

namespace raddle::bufferize {

/// Returns `insert`, or the terminator that holds it if it is a parallel one.
mlir::Operation *getStatement(mlir::Operation *insert);

struct Wish {
  /// An op in the same block, into whose window the tensor goes.
  mlir::Operation *insert = nullptr;
  /// Or else an argument of a loop, or a result of a branch, around the tensor.
  mlir::Value join = {};

  explicit operator bool() const { return insert || join; }
};

class Wishes {
public:
  Wishes(mlir::func::FuncOp function, const Timeline &timeline,
         const ExtentValues &extents);

  /// The wish of a loop's argument is for the buffer that the loop starts in.
  Wish get(mlir::Value tensor) const { return wishes.lookup(tensor); }
  /// Returns true if `tensor` goes on to be updated, carried or returned.
  bool needsOwnBuffer(mlir::Value tensor) const {
    return owners.contains(tensor);
  }

private:
  void visit(mlir::Block &block);
  void visit(mlir::Operation *op);
  void visitBranch(mlir::Operation *op);
  void visitWhile(mlir::Operation *op);
  void visitFusion(mlir::Operation *op);
  void carry(mlir::ValueRange arguments, mlir::ValueRange yielded);
  void update(mlir::Value tensor, mlir::Operation *op, Wish wish);
  void set(mlir::Value tensor, Wish wish);

  const Timeline &timeline;
  const ExtentValues &extents;
  llvm::DenseMap<mlir::Value, Wish> wishes;
  llvm::DenseSet<mlir::Value> owners;
};

} // namespace raddle::bufferize

#endif // RADDLE_PIPELINE_BUFFERIZE_WISHES_H
