//===- Barrier.cpp - Barriers of blocks and clusters ----------------------===//

#include "simulator/machine/Barrier.h"

#include "simulator/Support.h"
#include "simulator/machine/Cluster.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Ordering.h"
#include "simulator/machine/Warp.h"

#include <cuda.h>

#include <bit>
#include <cstdint>
#include <utility>

namespace raddle::sim {

static void releaseInto(Warp &warp, Clock &clock) {
  clock.resize(warp.cluster.timeline.flags.size());
  warp.ordering.release(clock);
}

static uint32_t reduce(const Barrier &barrier, Barrier::Reduction reduction) {
  if (reduction == Barrier::Reduction::Count)
    return barrier.votes;
  const bool holds = reduction == Barrier::Reduction::All
                         ? barrier.votes == barrier.voters
                         : barrier.votes != 0;
  return -uint32_t{holds};
}

static void releaseIfComplete(Block &block, Barrier &barrier) {
  const unsigned excused = barrier.expected ? 0 : block.exitedWarps;
  const unsigned expected =
      barrier.expected ? barrier.expected : block.warps.size();
  if (!barrier.arrived || barrier.arrived + excused < expected)
    return;
  if (excused)
    join(barrier.released, block.exited);
  for (const auto &[warp, result, reduction] : barrier.waiting) {
    warp->ordering.acquire(barrier.released);
    if (result != kNoSlot)
      warp->broadcast(result, reduce(barrier, reduction), warp->live);
    warp->wake();
  }
  barrier.waiting.clear();
  barrier.released.clear();
  barrier.arrived = barrier.votes = barrier.voters = 0;
}

/// Checks an arrival at a barrier that all the threads of the block must reach.
static void checkWholeBlock(Warp &warp, const Barrier &barrier, bool aligned) {
  const unsigned lane = firstLane(warp.live);
  if (const Mask returned = warp.launched & ~warp.live & ~warp.exited)
    warp.fault(CUDA_ERROR_LAUNCH_FAILED, lane,
               "not all threads reach this barrier: ",
               warp.describe(firstLane(returned)), " has returned");
  if (!aligned || barrier.waiting.empty())
    return;
  const Warp &other = *barrier.waiting.front().warp;
  if (other.currentPc() != warp.currentPc())
    warp.fault(CUDA_ERROR_LAUNCH_FAILED, lane,
               "not all threads reach this barrier: ",
               other.describe(firstLane(other.live)), " waits in ",
               warp.kernel.describe(warp.kernel.code[other.currentPc()]));
}

void arrive(Warp &warp, const Arrival &arrival) {
  const unsigned lane = firstLane(warp.live);
  if (arrival.barrier >= warp.block.barriers.size())
    warp.fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, lane, "there is no barrier ",
               arrival.barrier);
  if (arrival.threads % kWarpSize)
    warp.fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, lane, "the thread count ",
               arrival.threads, " is no multiple of 32");
  Barrier &barrier = warp.block.barriers[arrival.barrier];
  const unsigned expected = arrival.threads / kWarpSize;
  auto warpsOf = [&](size_t count) {
    return count ? count : warp.block.warps.size();
  };
  if (barrier.arrived && warpsOf(barrier.expected) != warpsOf(expected))
    warp.fault(CUDA_ERROR_LAUNCH_FAILED, lane, "barrier ", arrival.barrier,
               " is in use for ", warpsOf(barrier.expected) * kWarpSize,
               " threads, not ", warpsOf(expected) * kWarpSize);
  if (!expected)
    checkWholeBlock(warp, barrier, arrival.aligned);

  barrier.expected = expected;
  ++barrier.arrived;
  barrier.votes += std::popcount(arrival.votes);
  barrier.voters += std::popcount(warp.live);
  releaseInto(warp, barrier.released);
  warp.noteEffect();
  if (arrival.waits) {
    barrier.waiting.push_back({&warp, arrival.result, arrival.reduction});
    warp.sleep();
  }
  releaseIfComplete(warp.block, barrier);
}

/// The cluster's barrier waits for the warps that have not ended.
static void releaseIfComplete(Cluster &cluster) {
  Barrier &barrier = cluster.barrier;
  if (barrier.released.empty() || barrier.arrived < cluster.liveWarps)
    return;
  cluster.barrierCompleted = std::exchange(barrier.released, {});
  ++cluster.barrierPhase;
  barrier.arrived = 0;
  for (const Barrier::Waiter &waiter : std::exchange(barrier.waiting, {})) {
    waiter.warp->ordering.acquire(cluster.barrierCompleted);
    waiter.warp->wake();
  }
}

void arriveAtCluster(Warp &warp, bool isRelaxed) {
  Cluster &cluster = warp.cluster;
  if (std::exchange(warp.arrivedAtCluster, true))
    warp.fault(CUDA_ERROR_LAUNCH_FAILED, firstLane(warp.live),
               "a second arrival at the cluster's barrier, with no wait");
  warp.clusterPhase = cluster.barrierPhase;
  ++cluster.barrier.arrived;
  Clock &released = cluster.barrier.released;
  released.resize(cluster.timeline.flags.size());
  if (isRelaxed)
    warp.ordering.releaseFenced(released);
  else
    warp.ordering.release(released);
  warp.noteEffect();
  releaseIfComplete(cluster);
}

void waitForCluster(Warp &warp) {
  Cluster &cluster = warp.cluster;
  if (!std::exchange(warp.arrivedAtCluster, false))
    warp.fault(CUDA_ERROR_LAUNCH_FAILED, firstLane(warp.live),
               "a wait at the cluster's barrier, with no arrival");
  if (warp.clusterPhase != cluster.barrierPhase)
    return warp.ordering.acquire(cluster.barrierCompleted);
  cluster.barrier.waiting.push_back({&warp, kNoSlot, {}});
  warp.sleep();
}

/// Shared memory goes to another block once the last warp has ended.
static void checkCopiesHaveEnded(Warp &warp, unsigned lane) {
  if (warp.lastBulkRead > warp.ordering.doneUpTo(Engine::Bulk))
    warp.fault(CUDA_ERROR_LAUNCH_FAILED, lane,
               "the warp ends while its bulk copy may still read shared "
               "memory: cp.async.bulk.wait_group is missing");
  if (warp.block.liveWarps > 1)
    return;
  for (const auto &[address, mbarrier] : warp.block.mbarriers)
    if (mbarrier.lastCopy > mbarrier.copiesSeen)
      warp.fault(CUDA_ERROR_LAUNCH_FAILED, lane,
                 "the block ends while a bulk copy may still write to its "
                 "shared memory: no thread waits for the mbarrier at offset ",
                 address - kSharedBase);
}

void endLanes(Warp &warp, Mask lanes, bool byExit) {
  Block &block = warp.block;
  Cluster &cluster = warp.cluster;
  warp.finish(lanes);
  warp.noteEffect();
  if (byExit)
    warp.exited |= lanes;
  if (warp.live)
    return;
  if (!warp.exited && !block.exitedWarps && warp.kernel.usesAsyncProxy &&
      cluster.launch.settings.checks)
    checkCopiesHaveEnded(warp, firstLane(lanes));

  --block.liveWarps;
  --cluster.liveWarps;
  if (warp.exited == warp.launched) {
    ++block.exitedWarps;
    releaseInto(warp, block.exited);
    for (Barrier &barrier : block.barriers)
      releaseIfComplete(block, barrier);
  }
  if (warp.arrivedAtCluster && warp.clusterPhase == cluster.barrierPhase)
    --cluster.barrier.arrived;
  releaseIfComplete(cluster);
}

} // namespace raddle::sim
