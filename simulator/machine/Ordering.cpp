//===- Ordering.cpp - Which accesses happen before which ------------------===//

#include "simulator/machine/Ordering.h"

#include "simulator/Support.h"
#include "simulator/machine/Kernel.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <mutex>
#include <utility>
#include <vector>

namespace raddle::sim {

void ReleaseLog::record(uint32_t cluster, Time time) {
  const std::scoped_lock lock(mutex);
  std::vector<Release> &history = releases[cluster];
  if (!history.empty())
    time = std::max(time, history.back().time);
  history.push_back({++tickets, time});
}

Time ReleaseLog::releasedBy(uint32_t cluster, uint64_t ticket) {
  const std::scoped_lock lock(mutex);
  const std::vector<Release> &history = releases[cluster];
  const auto after =
      std::ranges::upper_bound(history, ticket, {}, &Release::ticket);
  return after == history.begin() ? 0 : std::prev(after)->time;
}

Timeline::Timeline(ReleaseLog &log, unsigned warps, unsigned blocks,
                   bool asyncProxy)
    : log(log), warpAgents(warps * kEngines),
      agents(warpAgents + (asyncProxy ? blocks * kMbarrierAgents : 0)),
      flags(asyncProxy ? 2 * agents : agents) {}

void Timeline::restart(uint64_t clusterIndex) {
  cluster = clusterIndex % StampFields::kClusters + 1;
  now = 1;
  std::ranges::fill(flags, 0);
  acquiredTicket = 0;
  if (!acquired.empty())
    acquired.clear();
}

bool Timeline::hasAcquired(StampFields earlier) {
  Time &known = acquired[earlier.cluster()];
  if (known < earlier.time())
    known = log.releasedBy(earlier.cluster(), acquiredTicket);
  return known >= earlier.time();
}

void Ordering::restart() {
  std::ranges::fill(clock, 0);
  for (AsyncGroups &engine : groups) {
    engine.count = {};
    engine.done = {};
    engine.latestDone = 0;
  }
  met.clear();
  hasReadFlag = false;
  fenced.clear();
  fencedAt = 0;
}

bool Ordering::follows(StampFields earlier, unsigned lane) const {
  if (surelyFollows(earlier))
    return true;
  if (earlier.cluster() != timeline.cluster)
    return timeline.hasAcquired(earlier);
  if (earlier.agent() == agent(Engine::Wgmma))
    return earlier.time() <= doneUpTo(Engine::Wgmma);
  if (earlier.agent() - self >= kEngines)
    return false;
  const auto engine = static_cast<Engine>(earlier.agent() - self);
  if (engine != Engine::Thread &&
      earlier.time() > groupsOf(engine).done[earlier.lane()])
    return false;
  return earlier.lane() == lane ||
         (!met.empty() && earlier.time() <= met[lane][earlier.lane()]);
}

bool Ordering::isFenced(StampFields earlier) const {
  return earlier.stamp == 0 || earlier.agent() >= timeline.warpAgents ||
         earlier.time() <= clock[timeline.agents + earlier.agent()];
}

void Ordering::stampOwnAgents(Time *times, Time now) const {
  times[self] = std::max(times[self], now);
  for (const Engine engine : {Engine::Copy, Engine::Bulk, Engine::Wgmma})
    times[agent(engine)] = std::max(times[agent(engine)], doneUpTo(engine));
}

void Ordering::release(Clock &into) {
  join(into, clock);
  stampOwnAgents(into.data(), timeline.tick());
}

void Ordering::syncLanes(Mask lanes, Mask live) {
  const Time now = timeline.tick();
  if (lanes == live) {
    stampOwnAgents(clock.data(), now);
    return;
  }
  met.resize(kWarpSize);
  AsyncGroups::Times known{};
  forEachLane(lanes, [&](unsigned lane) {
    for (unsigned other = 0; other < kWarpSize; ++other)
      known[other] = std::max(known[other], met[lane][other]);
    known[lane] = now;
  });
  forEachLane(lanes, [&](unsigned lane) { met[lane] = known; });
}

void Ordering::beforeStrongWrite(Semantics semantics) {
  if (semantics.releases) {
    if (semantics.beyondCluster)
      timeline.log.record(timeline.cluster, timeline.now);
    release(timeline.flags);
  }
  if (fenced.empty())
    return;
  join(timeline.flags, fenced);
  fenced.clear();
  if (fencedAt)
    timeline.log.record(timeline.cluster, std::exchange(fencedAt, 0));
}

void Ordering::acquireFlags(bool beyondCluster) {
  acquire(timeline.flags);
  if (beyondCluster)
    timeline.acquiredTicket = timeline.log.lastTicket();
}

void Ordering::afterStrongRead(Semantics semantics) {
  hasReadFlag = true;
  if (semantics.acquires)
    acquireFlags(semantics.beyondCluster);
}

void Ordering::fence(Semantics semantics) {
  if (semantics.acquires && hasReadFlag)
    acquireFlags(semantics.beyondCluster);
  if (!semantics.releases)
    return;
  if (semantics.beyondCluster)
    fencedAt = timeline.now;
  fenced.resize(clock.size());
  release(fenced);
}

void Ordering::fenceProxy() {
  Time *passed = &clock[timeline.agents];
  for (size_t index = 0; index < timeline.agents; ++index)
    passed[index] = std::max(passed[index], clock[index]);
  stampOwnAgents(passed, timeline.tick());
}

void Ordering::commit(Engine engine, Mask lanes) {
  AsyncGroups &own = groupsOf(engine);
  const Time now = timeline.tick();
  forEachLane(lanes, [&](unsigned lane) {
    own.committedAt[own.count[lane]++ % AsyncGroups::kDepth][lane] = now;
  });
}

void Ordering::wait(Engine engine, Mask lanes, unsigned pending) {
  AsyncGroups &own = groupsOf(engine);
  pending = std::min(pending, AsyncGroups::kDepth - 1);
  forEachLane(lanes, [&](unsigned lane) {
    if (own.count[lane] <= pending)
      return;
    const unsigned group = own.count[lane] - pending - 1;
    own.done[lane] = std::max(
        own.done[lane], own.committedAt[group % AsyncGroups::kDepth][lane]);
    own.latestDone = std::max(own.latestDone, own.done[lane]);
  });
}

} // namespace raddle::sim
