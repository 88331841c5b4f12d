//===- Team.h - The threads that run a fusion -------------------*- C++ -*-===//
//
// A fusion on the host has a whole grid for itself. One inside a user's forall
// has the threads of that block, or that warp, or a single thread. Schedules
// ask a Team for their loops, and so serve all four.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_EMIT_TEAM_H
#define RADDLE_PIPELINE_SCHEDULE_EMIT_TEAM_H

#include "pipeline/Analysis/Foralls.h"
#include "pipeline/Schedule/Emit/IndexAlgebra.h"

namespace raddle {

class Team {
public:
  /// The team that runs `op`, whose code `builder` builds.
  Team(mlir::Operation *op, mlir::OpBuilder &builder, IndexAlgebra &index);

  bool isGrid() const { return level == Level::Host; }

  /// Returns how many threads share a tile: a grid can have any number.
  int64_t getThreads(int64_t wanted) const { return isGrid() ? wanted : size; }

  /// Runs `body` for each of `tiles` in all of `threads`, which `getThreads`
  /// gave. They may wait on each other. `name` names a launch.
  using TileBody = llvm::function_ref<void(const LinearForm &tile,
                                           const LinearForm &thread)>;
  void forEachTile(llvm::StringRef name, const LinearForm &tiles,
                   int64_t threads, TileBody body);

  /// Runs `body` once for each of `count` items, adjacent ones in adjacent
  /// threads.
  void forEachItem(llvm::StringRef name, const LinearForm &count,
                   llvm::function_ref<void(const LinearForm &item)> body);

  /// Within `forEachTile`: makes a flat memref that a tile's threads share.
  mlir::Value allocateShared(mlir::Type type, int64_t count);

  /// Within a grid's `forEachTile`: gives ptxas the registers that are left
  /// with this many blocks on a multiprocessor. Unless it is told, it saves
  /// registers by starting loads late.
  void setResidentBlocks(int64_t blocks);

  /// Within a grid's `forEachTile`: successive tiles form clusters of `blocks`.
  void setCluster(int64_t blocks);

private:
  LinearForm enterForall(const LinearForm &count, Level mapped);

  mlir::OpBuilder &builder;
  mlir::Location loc;
  IndexAlgebra &index;
  Level level;
  int64_t size = 1;
  /// The innermost forall that was entered.
  mlir::scf::ForallOp forall;
  bool usesShared = false;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_EMIT_TEAM_H
