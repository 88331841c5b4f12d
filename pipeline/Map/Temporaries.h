//===- Temporaries.h - The buffers that a kernel allocates ------*- C++ -*-===//

#ifndef RADDLE_PIPELINE_MAP_TEMPORARIES_H
#define RADDLE_PIPELINE_MAP_TEMPORARIES_H

#include "pipeline/Analysis/Foralls.h"

namespace raddle {

/// A memref.alloc or memref.alloca inside a block forall.
struct Temporary {
  mlir::Operation *alloc;
  /// Who shares one instance of it.
  Level level;
  /// How many instances a block has: one for each warp or thread that can get
  /// to the allocation.
  int64_t owners;
  int64_t alignment;
  /// A size that is never exceeded, as a multiple of the alignment.
  std::optional<int64_t> bytes;
  /// The values in which loops may still carry earlier instances when the
  /// allocation runs again. A new instance must be none of them.
  llvm::SmallVector<mlir::Value> rivals;
  /// The first and the last step of the block during which it is in use.
  unsigned birth, death;

  mlir::MemRefType getType() const {
    return llvm::cast<mlir::MemRefType>(alloc->getResult(0).getType());
  }
  /// Returns how many instances one owner may have at once.
  int64_t getNumCopies() const { return rivals.size() + 1; }
  bool livesWith(const Temporary &other) const {
    return birth <= other.death && other.birth <= death;
  }
};

llvm::SmallVector<Temporary, 0> findTemporaries(mlir::scf::ForallOp grid);

/// Builds host code for a number that `value`, an index in `grid`, never
/// exceeds. Returns null if `value` depends on what the kernel reads.
mlir::Value buildUpperBound(IndexBuilder &host, mlir::scf::ForallOp grid,
                            mlir::Value value);

/// Builds the number, within its block, of the warp or thread that runs `op`.
mlir::Value getOwnerNumber(IndexBuilder &builder, mlir::Operation *op,
                           Level level);

} // namespace raddle

#endif // RADDLE_PIPELINE_MAP_TEMPORARIES_H
