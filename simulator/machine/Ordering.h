//===- Ordering.h - Which accesses happen before which --------------------===//
//
// Within a cluster, vector clocks. The cluster has one time, which advances at
// every release. An *agent* is something that accesses memory: a warp's
// threads, one of its asynchronous engines, or the copies that signal one
// mbarrier. A Clock holds, for each agent, the time up to which its accesses
// are known to be over. An engine's entry advances only when the warp waits for
// it, so the use of a result before its wait is just one more race.
//
// Between clusters, tickets. Each release at GPU scope draws the next ticket,
// and an acquire takes in all releases so far, whatever their addresses.
//
// Each simplification errs on the side of order: a warp releases and acquires
// for all its lanes, and between clusters a thread does so for its cluster. The
// shuffled schedule exposes most of what that hides.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_SIMULATOR_MACHINE_ORDERING_H
#define RADDLE_SIMULATOR_MACHINE_ORDERING_H

#include "simulator/Support.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Shadow.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <unordered_map>
#include <vector>

namespace raddle::sim {

using Time = uint32_t;

/// The agents of one warp.
enum class Engine : uint8_t { Thread, Copy, Bulk, Wgmma };
constexpr unsigned kEngines = 4;

/// The fields of a Stamp, from the most significant on.
struct StampFields {
  static constexpr unsigned kStrongShift = 26, kLaneShift = 28,
                            kAgentShift = 33, kClusterShift = 44;
  static constexpr Stamp kStrongWrite = Stamp{1} << 27;
  static constexpr Time kMaxTime = (1 << kStrongShift) - 1;
  /// Clusters are numbered from 1, and wrap around.
  static constexpr uint64_t kClusters = (1 << 20) - 1;

  uint32_t cluster() const { return stamp >> kClusterShift; }
  unsigned agent() const { return stamp >> kAgentShift & 0x7ff; }
  unsigned lane() const { return stamp >> kLaneShift & 31; }
  bool isStrongWrite() const { return stamp & kStrongWrite; }
  bool strong() const { return stamp >> kStrongShift & 1; }
  Time time() const { return stamp & kMaxTime; }

  Stamp stamp;
};

/// For a kernel that uses the async proxy, a second half tells up to when each
/// agent's writes have passed a proxy fence.
using Clock = std::vector<Time>;

inline void join(Clock &into, const Clock &from) {
  std::ranges::transform(into, from, into.begin(),
                         [](Time a, Time b) { return std::max(a, b); });
}

/// The releases of a launch at GPU scope.
class ReleaseLog {
public:
  void record(uint32_t cluster, Time time);
  uint64_t lastTicket() const { return tickets.load(); }
  /// The time of the latest release by `cluster` up to `ticket`, or 0.
  Time releasedBy(uint32_t cluster, uint64_t ticket);

private:
  struct Release {
    uint64_t ticket;
    Time time;
  };
  std::mutex mutex;
  std::atomic<uint64_t> tickets = 0;
  std::unordered_map<uint32_t, std::vector<Release>> releases;
};

/// What the warps of one cluster have in common.
struct Timeline {
  Timeline(ReleaseLog &log, unsigned warps, unsigned blocks, bool asyncProxy);
  void restart(uint64_t clusterIndex);

  /// Returns the time so far, and starts a new one.
  Time tick() { return now == StampFields::kMaxTime ? now : now++; }
  Clock emptyClock() const { return Clock(flags.size()); }
  /// The agent for the copies that signal a block's `index`th mbarrier.
  unsigned mbarrierAgent(unsigned rank, size_t index) const {
    return warpAgents + rank * kMbarrierAgents + index % kMbarrierAgents;
  }
  /// Whether this cluster has acquired another cluster's access.
  bool hasAcquired(StampFields earlier);

  static constexpr unsigned kMbarrierAgents = 32;
  ReleaseLog &log;
  unsigned warpAgents, agents;
  uint32_t cluster = 0;
  Time now = 0;
  Clock flags; ///< All that has been released through flags in memory.
  uint64_t acquiredTicket = 0;
  /// Answers of the log, by cluster.
  std::unordered_map<uint32_t, Time> acquired;
};

/// The groups of operations that a warp has committed to one engine.
struct AsyncGroups {
  static constexpr unsigned kDepth = 32;
  using Times = std::array<Time, kWarpSize>;

  std::array<Times, kDepth> committedAt;
  std::array<uint32_t, kWarpSize> count{};
  Times done{};
  Time latestDone = 0;
};

/// What one warp knows to be over.
class Ordering {
public:
  Ordering(Timeline &timeline, unsigned warp)
      : timeline(timeline), self(warp * kEngines),
        clock(timeline.emptyClock()) {}
  void restart();

  /// The warps of a warpgroup have one Wgmma agent.
  unsigned agent(Engine engine) const {
    return (engine == Engine::Wgmma ? warpgroup : self) +
           static_cast<unsigned>(engine);
  }
  void joinWarpgroup(unsigned leader) { warpgroup = leader * kEngines; }

  /// The stamp of an access that `agent` makes now, in lane 0.
  Stamp stamp(unsigned agent, bool strong) const {
    return Stamp{timeline.cluster} << StampFields::kClusterShift |
           Stamp{agent} << StampFields::kAgentShift |
           Stamp{strong} << StampFields::kStrongShift | timeline.now;
  }

  /// Whether `earlier` is over for the whole warp. A quick, partial test.
  bool surelyFollows(StampFields earlier) const {
    return earlier.cluster() == timeline.cluster
               ? earlier.time() <= clock[earlier.agent()]
               : earlier.stamp == 0;
  }
  bool follows(StampFields earlier, unsigned lane) const;
  /// Whether the async proxy is sure to see the write `earlier`.
  bool isFenced(StampFields earlier) const;

  void release(Clock &into);
  /// Releases only what came before the last fence.
  void releaseFenced(Clock &into) const {
    if (!fenced.empty())
      join(into, fenced);
  }
  void acquire(const Clock &from) { join(clock, from); }
  /// Orders the accesses of `lanes`, which may be all `live` ones.
  void syncLanes(Mask lanes, Mask live);

  // Flags in memory. A fence makes a release of the next strong write, and an
  // acquire of the last strong read.
  void beforeStrongWrite(Semantics semantics);
  void afterStrongRead(Semantics semantics);
  void fence(Semantics semantics);
  void fenceProxy();

  void commit(Engine engine, Mask lanes);
  /// Waits for all but the latest `pending` groups.
  void wait(Engine engine, Mask lanes, unsigned pending);
  Time doneUpTo(Engine engine) const { return groupsOf(engine).latestDone; }

private:
  const AsyncGroups &groupsOf(Engine engine) const {
    return groups[static_cast<unsigned>(engine) - 1];
  }
  AsyncGroups &groupsOf(Engine engine) {
    return groups[static_cast<unsigned>(engine) - 1];
  }
  void stampOwnAgents(Time *times, Time now) const;
  void acquireFlags(bool beyondCluster);

  Timeline &timeline;
  unsigned self, warpgroup = 0;
  Clock clock;
  std::array<AsyncGroups, kEngines - 1> groups;
  /// When two lanes last met, if only some lanes of the warp did.
  std::vector<AsyncGroups::Times> met;

  bool hasReadFlag = false;
  Clock fenced;      ///< What the last fence released, until a flag is set.
  Time fencedAt = 0; ///< Its time, if its scope was the GPU.
};

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_MACHINE_ORDERING_H
