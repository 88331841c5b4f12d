//===- Barrier.h - Barriers of blocks and clusters ------------------------===//
//
// A GPU releases a barrier that waits only for threads that have ended. Here
// that goes for threads that ran `exit`, which is how a kernel gives up; one
// that returns ahead of its block's barrier is reported.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_SIMULATOR_MACHINE_BARRIER_H
#define RADDLE_SIMULATOR_MACHINE_BARRIER_H

#include "simulator/Support.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Ordering.h"

#include <cstdint>
#include <vector>

namespace raddle::sim {

/// One of a block's 16 barriers, or the cluster's.
struct Barrier {
  enum class Reduction : uint8_t { Count, All, Any };
  struct Waiter {
    Warp *warp;
    Slot result;
    Reduction reduction;
  };

  unsigned arrived = 0;  ///< In warps.
  unsigned expected = 0; ///< 0 for all those of the block.
  unsigned votes = 0, voters = 0;
  std::vector<Waiter> waiting;
  Clock released;
};

/// A warp's visit to a barrier of its block.
struct Arrival {
  uint32_t barrier = 0;
  uint32_t threads = 0; ///< 0 for the whole block.
  bool waits = true;
  /// Whether all threads promise to be at the same instruction.
  bool aligned = true;
  Mask votes = 0;
  Slot result = kNoSlot;
  Barrier::Reduction reduction = Barrier::Reduction::Count;
};

void arrive(Warp &warp, const Arrival &arrival);
void arriveAtCluster(Warp &warp, bool isRelaxed);
void waitForCluster(Warp &warp);

/// Ends threads, and releases the barriers that then have all they wait for.
void endLanes(Warp &warp, Mask lanes, bool byExit);

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_MACHINE_BARRIER_H
