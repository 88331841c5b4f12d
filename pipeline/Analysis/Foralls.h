//===- Foralls.h - Where the iterations of a forall run ---------*- C++ -*-===//
//
// The iterations of a forall are numbered in one sequence, in which the axis
// mapped to `x` or `linear_dim_0` moves fastest. Of a team of N warps, threads
// or lanes, member `m` takes the iterations m, m + N, m + 2N and so on. Code
// that stands directly in a block or warp forall belongs to the whole team.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_ANALYSIS_FORALLS_H
#define RADDLE_PIPELINE_ANALYSIS_FORALLS_H

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "pipeline/Analysis/IndexBuilder.h"

#include <optional>

namespace raddle {

/// Who runs a piece of code, from the widest team to the narrowest. A lane is
/// a thread of a warp.
enum class Level { Host, Block, Warp, Thread };

/// Returns the level that one entry of a mapping names, if it names any.
std::optional<Level> getMappedLevel(mlir::Attribute entry);
/// Returns the level that the first axis of `forall` is mapped to, if any.
std::optional<Level> getMappedLevel(mlir::scf::ForallOp forall);
/// Returns the level of the mapped forall that is nearest around `op`.
Level getLevelAround(mlir::Operation *op);

/// Returns the axes of `forall`, the fastest first: by default, the last.
llvm::SmallVector<unsigned> getAxesFastestFirst(mlir::scf::ForallOp forall);
/// Returns the foralls inside `op` that are inside no other forall in it.
llvm::SmallVector<mlir::scf::ForallOp> getChildForalls(mlir::Operation *op);
/// Returns the threads of the block that is or holds `op`.
int64_t getBlockSize(mlir::Operation *op);
/// Returns how many warps, threads or lanes are there for an inner forall.
int64_t getTeamSize(mlir::scf::ForallOp forall);
/// Returns a number that the iterations of `forall` never exceed, if known.
std::optional<int64_t> getIterationBound(mlir::scf::ForallOp forall);

/// Returns true if `type` is a memref in #gpu.address_space<workgroup>.
bool isWorkgroupBuffer(mlir::Type type);
/// Returns the bytes that a scalar, or an element of a shaped type, takes in
/// memory.
int64_t getElementBytes(mlir::Type type);

/// Builds a forall from 0 up to `extent` that is mapped to `level`, and moves
/// the builder into it. `inWarp` makes its threads lanes.
mlir::scf::ForallOp enterForall(IndexBuilder &builder, mlir::Value extent,
                                Level level, bool inWarp = false);

/// Returns the mapping entry for the `rank`th fastest axis at `level`.
mlir::Attribute getMappingEntry(mlir::MLIRContext *context, Level level,
                                bool inWarp, unsigned rank);

/// The iterations of a forall on buffers, as one sequence.
class IterationSpace {
public:
  /// Builds the code that counts the iterations. `axes` lists the fastest
  /// first, and is by default the order of the mapping.
  IterationSpace(IndexBuilder &builder, mlir::scf::ForallOp forall,
                 llvm::ArrayRef<unsigned> axes = {});

  /// Returns the number of iterations. Only with one axis can it be negative.
  mlir::Value getCount() const { return count; }

  /// Replaces the forall by iteration `number`, at the insertion point.
  /// `numberBound` is a number of iterations that is not exceeded there.
  void inlineIteration(IndexBuilder &builder, mlir::Value number,
                       std::optional<int64_t> numberBound);

private:
  mlir::scf::ForallOp forall;
  llvm::SmallVector<unsigned> order;
  llvm::SmallVector<mlir::Value> tripCounts;
  mlir::Value count;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_ANALYSIS_FORALLS_H
