//===- Cluster.cpp - Blocks that run together -----------------------------===//

#include "simulator/machine/Cluster.h"

#include "simulator/Support.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Launch.h"
#include "simulator/machine/Warp.h"

#include <cuda.h>

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>

namespace raddle::sim {

/// A cluster gives way after this many rounds in which all its warps only poll,
constexpr unsigned kIdleRounds = 4;
/// and after this many of any kind, once it has polled global memory.
constexpr unsigned kRoundsPerTurn = 1024;

Cluster::Cluster(Launch &launch)
    : launch(launch),
      timeline(launch.releases, launch.warpsPerBlock * launch.blocksPerCluster,
               launch.blocksPerCluster, launch.kernel.usesAsyncProxy),
      patience(launch.kernel.code.size(), kPatience) {
  for (unsigned rank = 0; rank < launch.blocksPerCluster; ++rank) {
    Block &block = blocks.emplace_back();
    block.rank = rank;
    block.shared.resize(launch.sharedBytes);
    if (launch.settings.checks)
      block.shadow.cover(launch.sharedBytes,
                         launch.kernel.narrowestSharedWrite);
    for (unsigned index = 0; index < launch.warpsPerBlock; ++index)
      schedule.push_back(&block.warps.emplace_back(*this, block, index));
  }
}

static void reset(Barrier &barrier) {
  barrier.arrived = barrier.votes = barrier.voters = 0;
  barrier.released.clear();
}

void Cluster::restart(uint64_t index) {
  random = Random(Random(launch.settings.seed).next() + index);
  timeline.restart(index);
  reset(barrier);
  barrierPhase = 0;
  pollsGlobal = false;
  schedule.clear();
  for (Block &block : blocks) {
    block.place = launch.placeOfBlock(index, block.rank);
    block.liveWarps = block.warps.size();
    random.fill(block.shared);
    block.shadow.forget(0, block.shared.size());
    std::ranges::for_each(block.barriers, reset);
    block.exitedWarps = block.freeRegisters = 0;
    block.exited.clear();
    block.mbarriers.clear();
    for (Warp &warp : block.warps) {
      warp.restart();
      schedule.push_back(&warp);
    }
  }
  liveWarps = schedule.size();
}

bool Cluster::run() {
  for (unsigned round = 0, idleRounds = 0; liveWarps; ++round) {
    if (idleRounds >= kIdleRounds || launch.hasFailed() ||
        (pollsGlobal && round >= kRoundsPerTurn))
      return false;
    random.shuffle(std::span(schedule));
    const uint64_t effectsBefore = effects;
    bool ran = false, idle = true;
    for (Warp *warp : schedule) {
      if (warp->state != Warp::State::Ready)
        continue;
      warp->run();
      ran = true;
      idle &= warp->spinning;
    }
    if (!ran)
      reportDeadlock();
    idleRounds = idle && effects == effectsBefore ? idleRounds + 1 : 0;
  }
  return true;
}

uint64_t Cluster::fingerprint() const {
  uint64_t hash = 0;
  for (const Block &block : blocks) {
    hash += std::hash<std::string_view>()(
        {reinterpret_cast<const char *>(block.shared.data()),
         block.shared.size()});
    for (const Warp &warp : block.warps)
      hash = Random(hash + warp.fingerprint()).next();
  }
  return hash;
}

/// Reports `waiter`, if a warp of its block is somewhere else.
static void reportAbsentWarp(const Warp &waiter) {
  for (const Warp &warp : waiter.block.warps) {
    if (warp.live ? warp.currentPc() == waiter.currentPc()
                  : warp.exited == warp.launched)
      continue;
    waiter.fault(
        CUDA_ERROR_LAUNCH_FAILED, firstLane(waiter.live),
        "deadlock: not all threads reach this barrier: ",
        warp.live
            ? concat(warp.describe(firstLane(warp.live)), " waits in ",
                     warp.kernel.describe(warp.kernel.code[warp.currentPc()]))
            : warp.describe(0) + " has returned");
  }
}

void Cluster::reportDeadlock() const {
  const Warp *waiter = nullptr;
  for (const Block &block : blocks) {
    for (const Warp &warp : block.warps) {
      if (warp.live && warp.state == Warp::State::Ready)
        warp.reportSpinning();
      if (warp.live && !waiter)
        waiter = &warp;
    }
  }
  reportAbsentWarp(*waiter);
  waiter->fault(CUDA_ERROR_LAUNCH_FAILED, firstLane(waiter->live),
                "deadlock: the threads that this one waits for never come");
}

} // namespace raddle::sim
