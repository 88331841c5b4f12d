//===- Kernel.h - Whether ops can be one kernel, and its cost ---*- C++ -*-===//
//
// A kernel computes each of its roots element by element, recomputing whatever
// an element needs, back to stored tensors. Reductions are the exception: each
// is computed once, so everything after one has to line up with it. Those of
// one kernel have the same loops, and a tensor that depends on them is
//
//   reduced:    element i needs only element i of the reductions' results; or
//   unreduced:  it has an element for each point of their loops, and that needs
//               only the results of its own row, as in softmax.
//
// Positions count in row-major order, so that reshapes change nothing.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_FUSE_KERNEL_H
#define RADDLE_PIPELINE_FUSE_KERNEL_H

#include "pipeline/Fuse/Extents.h"
#include "pipeline/Fuse/TensorOps.h"
#include "llvm/ADT/SetVector.h"

namespace raddle {

/// On a generic: a product is to read its result from memory.
inline constexpr llvm::StringLiteral kPackedAttrName = "raddle.packed";

struct Kernel {
  /// Plans the kernel that stores `roots` and computes the results of `members`
  /// on the way. There is always one for the results of a single op.
  static Kernel plan(llvm::ArrayRef<mlir::Value> roots,
                     llvm::ArrayRef<mlir::Operation *> members,
                     const Extents &extents);

  /// If not empty: why there can be no such kernel, in the user's terms.
  llvm::StringRef refusal;
  llvm::SmallVector<mlir::Value> roots;
  /// Each op after those that it reads.
  llvm::SmallVector<mlir::Operation *> ops;
  llvm::SmallSetVector<mlir::Value, 4> inputs;
  /// These two become the attributes of `raddle.fusion`.
  llvm::SmallVector<int64_t> unreduced;
  llvm::SmallVector<std::array<int64_t, 2>> mayOverwrite;
  bool hasReduction = false;
  /// Whether it comes from `planAttention`, and so merges with no other.
  bool isAttention = false;
  /// The modelled time.
  double seconds = 0;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_FUSE_KERNEL_H
