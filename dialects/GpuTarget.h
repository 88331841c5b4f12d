//===- GpuTarget.h - The GPUs that Raddle compiles for ----------*- C++ -*-===//

#ifndef RADDLE_DIALECTS_GPUTARGET_H
#define RADDLE_DIALECTS_GPUTARGET_H

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace mlir {
class Operation;
} // namespace mlir

namespace raddle {

/// The limits of one GPU architecture.
struct GpuTarget {
  static constexpr int64_t kWarpSize = 32;
  static constexpr int64_t kMaxThreadsPerBlock = 1024;
  /// The widest access of one thread, and the alignment of every buffer.
  static constexpr int64_t kVectorBytes = 16;

  /// The name that users give.
  llvm::StringLiteral name;
  /// The name that LLVM and ptxas take.
  llvm::StringLiteral chip;
  /// The shared memory that a block may have on every card that this serves.
  int64_t sharedBytesPerBlock;
  /// The multiprocessors of the best-known card: for cost models, never for
  /// correctness.
  int64_t multiprocessors;
  /// Whether it has `wgmma`, bulk copies and clusters.
  bool hasWarpgroups;

  /// The oldest comes first.
  static llvm::ArrayRef<GpuTarget> all();

  /// Returns the target of this name, or null.
  static const GpuTarget *lookup(llvm::StringRef name);

  /// Returns the target that the module around `op` names, by default sm_90.
  static const GpuTarget &of(mlir::Operation *op);
};

} // namespace raddle

#endif // RADDLE_DIALECTS_GPUTARGET_H
