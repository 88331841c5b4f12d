//===- Warpgroups.h - Producer and consumer warps on sm_90 ------*- C++ -*-===//
//
// A block has some consumer warpgroups, which multiply, and then one producer
// warpgroup, which copies. They meet only at the barriers of StageRings:
//
//   producer                        consumer
//     ring.acquire(p)                 ring.wait(p)
//     map.load(..., ring.expect(p))   wgmma ...; wait for it
//                                     ring.release(p)
//
// A position `p` counts the stages that have ever been filled.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_SCHEDULE_TILES_WARPGROUPS_H
#define RADDLE_PIPELINE_SCHEDULE_TILES_WARPGROUPS_H

#include "pipeline/Schedule/Emit/ElementEmitter.h"
#include "pipeline/Schedule/Emit/Team.h"

namespace raddle {

/// The threads of a block, by their roles. Made inside Team::forEachTile.
class Warpgroups {
public:
  static constexpr int64_t kWarps = 4, kThreads = 128;

  /// Whether `fusion` may run this way. A thread that fails a check exits, and
  /// the others would wait for it for ever.
  static bool canRun(FusionOp fusion);

  /// Successive blocks form clusters of `cluster`.
  Warpgroups(ElementEmitter &emitter, Team &team, const LinearForm &thread,
             int64_t consumers, int64_t cluster = 1);

  /// Makes a flat memref in shared memory that can hold swizzled tiles.
  mlir::Value allocateTiles(mlir::Type type, int64_t bytes);

  /// Once all StageRings are made: parts the roles. The producer keeps
  /// `producerRegisters` for each thread and gives the consumers the rest.
  void split(int64_t producerRegisters, llvm::function_ref<void()> producer,
             llvm::function_ref<void()> consumer);

  /// Runs `body` in one lane of this warp, always the same.
  void inOneLane(llvm::function_ref<void()> body);
  /// Runs `body` in one thread of this warpgroup.
  void inOneThread(llvm::function_ref<void()> body);

  /// Lets products and bulk copies read what this thread has written to shared
  /// memory, or has seen written.
  void fenceSharedWrites();

  /// Waits for the other threads of this consumer.
  void synchronize();

  /// Two consumers can take turns: one waits until the other has passed.
  void waitForTurn();
  void passTurn();

  /// This thread's warpgroup, its warp in that, and its lane. The compiler can
  /// tell that the first two are the same throughout a warp.
  LinearForm group, warp, lane;
  /// Its number in its warpgroup.
  LinearForm member;

private:
  friend class StageRing;
  mlir::ImplicitLocOpBuilder builder() const {
    return {emitter.loc, emitter.builder};
  }

  ElementEmitter &emitter;
  Team &team;
  LinearForm thread;
  int64_t consumers, cluster;
};

/// For each stage of some tiles, an mbarrier that tells when it is full, and
/// one that tells when it is free again.
class StageRing {
public:
  /// A stage is full after `fills` arrivals and the bytes that they expect. It
  /// is free once `readers` warpgroups of each block of the cluster release it.
  StageRing(Warpgroups &block, int64_t stages, int64_t fills, int64_t readers);

  LinearForm getStage(const LinearForm &position);

  /// Waits until a stage is free.
  void acquire(const LinearForm &position);
  /// Arrives, and returns the barrier that bulk copies of `bytes` must signal.
  mlir::Value expect(const LinearForm &position, int64_t bytes);
  /// Arrives once this thread's `cp.async` copies so far are complete.
  void arriveAfterCopies(const LinearForm &position);
  /// Waits until all stages before `end` are released. A block of a cluster may
  /// not end before, since the others still arrive at its barriers.
  void drain(const LinearForm &end);

  /// Waits until a stage is full.
  void wait(const LinearForm &position);
  /// In all threads of a warpgroup that has done with a stage.
  void release(const LinearForm &position);

private:
  mlir::Value getFull(const LinearForm &position);
  mlir::Value getFree(const LinearForm &position);
  void waitFor(mlir::Value barrier, const LinearForm &phase);

  Warpgroups &block;
  ElementEmitter &emitter;
  int64_t stages;
  mlir::Value barriers;
};

} // namespace raddle

#endif // RADDLE_PIPELINE_SCHEDULE_TILES_WARPGROUPS_H
