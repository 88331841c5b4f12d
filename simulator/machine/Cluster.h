//===- Cluster.h - Blocks that run together -------------------------------===//
//
// A cluster is what one host thread runs; in a launch with no clusters it has
// one block. The object is used again for the next place in the grid.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_SIMULATOR_MACHINE_CLUSTER_H
#define RADDLE_SIMULATOR_MACHINE_CLUSTER_H

#include "simulator/Support.h"
#include "simulator/machine/Barrier.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Launch.h"
#include "simulator/machine/Ordering.h"
#include "simulator/machine/Shadow.h"
#include "simulator/machine/Warp.h"
#include "simulator/ptx/Syntax.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <vector>

namespace raddle::sim {

struct Allocation;

/// The state of an mbarrier, kept apart from its bytes in shared memory.
struct Mbarrier {
  bool valid = false;
  uint64_t phase = 0;
  int64_t count = 0, pending = 0, pendingBytes = 0;
  unsigned agent = 0;
  Clock released, completed;

  struct Copy {
    Time issued;
    int64_t bytes;
  };
  std::vector<Copy> inFlight; ///< Those that have yet to signal.
  Mask failedWarps = 0; ///< Those whose test has failed since the last signal.
  /// When the last copy was issued, and up to when a thread has seen them land.
  Time lastCopy = 0, copiesSeen = 0;
};

struct Block {
  unsigned rank = 0; ///< In the cluster.
  Dim3 place{};      ///< In the grid.
  std::deque<Warp> warps;
  unsigned liveWarps = 0;

  std::vector<std::byte> shared; ///< From kSharedBase on.
  Shadow shadow;

  std::array<Barrier, 16> barriers;
  /// The warps that ended by `exit`, and what they had done.
  unsigned exitedWarps = 0;
  Clock exited;
  std::map<uint32_t, Mbarrier> mbarriers; ///< By shared address.
  /// For each warpgroup, how many warps have come to its next wgmma.
  std::array<unsigned, 8> atWgmma{};
  /// Given up by setmaxnreg, in registers for each thread of one warp.
  int freeRegisters = 0;
};

class Cluster {
public:
  explicit Cluster(Launch &launch);
  void restart(uint64_t index);

  /// Runs until all warps have finished, which gives true, or until the cluster
  /// seems to wait for another.
  bool run();
  uint64_t fingerprint() const;
  /// Reports that no thread of the launch will get any further.
  [[noreturn]] void reportDeadlock() const;

  /// Most loads read what the kernel never writes, and recording them is most
  /// of the race detector's work. So a load of global memory goes unrecorded
  /// once it has run kPatience times with no write to what it read, until it
  /// reads a sector that has been written.
  bool recordsRead(uint32_t pc) {
    uint32_t &left = patience[pc];
    return left && left--;
  }
  void keepRecording(uint32_t pc) { patience[pc] = ~uint32_t{0}; }

  Launch &launch;
  Random random{0};
  Timeline timeline;
  Tally tally;
  std::deque<Block> blocks;

  Barrier barrier;
  uint64_t barrierPhase = 0;
  Clock barrierCompleted;
  unsigned liveWarps = 0;

  /// Counts what one warp can see of another: writes, arrivals and exits.
  uint64_t effects = 0;
  /// Whether a thread has looked at a flag in global memory.
  bool pollsGlobal = false;
  /// The allocation that an instruction used last, by the low bits of its pc.
  std::array<Allocation *, 64> recent{};

private:
  static constexpr uint32_t kPatience = 1024;
  std::vector<uint32_t> patience; ///< By pc.
  std::vector<Warp *> schedule;
};

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_MACHINE_CLUSTER_H
