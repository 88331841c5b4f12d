//===- Races.cpp - Finds accesses that nothing orders ---------------------===//

#include "simulator/machine/Races.h"

#include "simulator/Support.h"
#include "simulator/machine/Access.h"
#include "simulator/machine/Cluster.h"
#include "simulator/machine/Launch.h"
#include "simulator/machine/Memory.h"
#include "simulator/machine/Ordering.h"
#include "simulator/machine/Shadow.h"
#include "simulator/machine/Warp.h"
#include "simulator/ptx/Syntax.h"

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <string>

namespace raddle::sim {
namespace {

/// Checks one request.
class RaceCheck {
public:
  RaceCheck(Warp &warp, const Access &access, const WatchedMemory &memory)
      : warp(warp), ordering(warp.ordering), access(access), memory(memory),
        stamp(ordering.stamp(memory.space == Space::Shared
                                 ? access.agent
                                 : ordering.agent(Engine::Thread),
                             access.semantics.strong)),
        pc(warp.currentPc()),
        needsFence(access.async && memory.space == Space::Shared) {}

  [[gnu::always_inline]] void read(unsigned lane, uint64_t offset,
                                   unsigned width) {
    const Stamp own = stamp | Stamp{lane} << StampFields::kLaneShift;
    memory.shadow.visit(offset, width, /*overwrites=*/false, [&](Cell &cell) {
      checkLastWrite(cell, lane, offset);
      // Of the reads that may still go on, keep the one that is least likely to
      // be ordered before a later write: that of the most distant thread.
      const Stamp last = cell.stamp(Cell::LastRead);
      if (distance(last, own) && !ordering.surelyFollows({last})) {
        const Stamp other = cell.stamp(Cell::OtherRead);
        if (distance(last, own) >= distance(other, own) ||
            ordering.surelyFollows({other}))
          cell.set(Cell::OtherRead, last, cell.pc(Cell::LastRead));
      }
      cell.set(Cell::LastRead, own, pc);
    });
  }

  [[gnu::always_inline]] void write(unsigned lane, uint64_t offset,
                                    unsigned width) {
    const Stamp own = stamp | Stamp{lane} << StampFields::kLaneShift;
    memory.shadow.visit(offset, width, /*overwrites=*/true, [&](Cell &cell) {
      checkLastWrite(cell, lane, offset);
      for (const Cell::Entry read : {Cell::LastRead, Cell::OtherRead}) {
        const Stamp earlier = cell.stamp(read);
        if (!ordering.surelyFollows({earlier}))
          checkClosely({earlier}, cell, read, lane, offset);
        cell.set(read, 0, 0);
      }
      cell.set(Cell::Write, own, pc);
    });
  }

private:
  /// 0 for one thread, 1 for lanes of a warp, 2 for warps, 3 for clusters.
  static unsigned distance(Stamp a, Stamp b) {
    return ((a ^ b) >> StampFields::kLaneShift != 0) +
           ((a ^ b) >> StampFields::kAgentShift != 0) +
           ((a ^ b) >> StampFields::kClusterShift != 0);
  }

  [[gnu::always_inline]] void checkLastWrite(Cell &cell, unsigned lane,
                                             uint64_t offset) {
    const StampFields earlier{cell.stamp(Cell::Write)};
    if (!ordering.surelyFollows(earlier))
      checkClosely(earlier, cell, Cell::Write, lane, offset);
    if (needsFence && !ordering.isFenced(earlier))
      report("missing fence.proxy.async", earlier, cell, Cell::Write, lane,
             offset);
  }

  void checkClosely(StampFields earlier, Cell &cell, Cell::Entry entry,
                    unsigned lane, uint64_t offset);
  bool writesSameValue(StampFields earlier, unsigned lane,
                       uint64_t offset) const;
  std::string describeMaker(StampFields earlier) const;
  [[noreturn]] void report(const char *problem, StampFields earlier, Cell &cell,
                           Cell::Entry entry, unsigned lane, uint64_t offset);

  Warp &warp;
  const Ordering &ordering;
  const Access &access;
  const WatchedMemory memory;
  const Stamp stamp;
  const uint16_t pc;
  const bool needsFence;
};

} // namespace

void RaceCheck::checkClosely(StampFields earlier, Cell &cell, Cell::Entry entry,
                             unsigned lane, uint64_t offset) {
  if ((earlier.strong() && access.semantics.strong) ||
      ordering.follows(earlier, lane) ||
      (entry == Cell::Write && writesSameValue(earlier, lane, offset)))
    return;
  const bool byThread = earlier.agent() < warp.cluster.timeline.warpAgents &&
                        earlier.agent() % kEngines == 0;
  report(byThread ? "race"
                  : "race, for want of a wait or of a barrier after it",
         earlier, cell, entry, lane, offset);
}

bool RaceCheck::writesSameValue(StampFields earlier, unsigned lane,
                                uint64_t offset) const {
  if (!access.payload || earlier.cluster() != warp.cluster.timeline.cluster ||
      earlier.agent() >= warp.cluster.timeline.warpAgents ||
      earlier.agent() % kEngines != 0)
    return false;
  // What a lower lane of this request writes is not in memory yet.
  const unsigned other = earlier.lane();
  const bool sameRequest = earlier.agent() == access.agent && other < lane &&
                           hasLane(access.lanes, other) &&
                           access.addresses[other] == access.addresses[lane];
  const size_t width = access.width;
  return std::memcmp(sameRequest ? access.payload + other * width
                                 : memory.data + offset,
                     access.payload + lane * width, width) == 0;
}

std::string RaceCheck::describeMaker(StampFields earlier) const {
  const Launch &launch = warp.cluster.launch;
  if (earlier.agent() >= warp.cluster.timeline.warpAgents)
    return "a bulk copy";
  const unsigned inCluster = earlier.agent() / kEngines;
  const std::string thread = launch.describeThread(
      launch.placeOfBlock(earlier.cluster() - 1,
                          inCluster / launch.warpsPerBlock),
      inCluster % launch.warpsPerBlock * kWarpSize + earlier.lane());
  return static_cast<Engine>(earlier.agent() % kEngines) == Engine::Wgmma
             ? "the warpgroup of " + thread
             : thread;
}

void RaceCheck::report(const char *problem, StampFields earlier, Cell &cell,
                       Cell::Entry entry, unsigned lane, uint64_t offset) {
  const auto &code = warp.kernel.code;
  const bool pcIsWhole = code.size() <= std::numeric_limits<uint16_t>::max();
  warp.fault(
      CUDA_ERROR_LAUNCH_FAILED, lane, problem, ": this ",
      access.kind == Access::Kind::Read ? "read" : "write", " of ",
      memory.space == Space::Shared
          ? concat("shared memory at offset ", offset)
          : "global memory at " +
                warp.cluster.launch.memory.locate(access.addresses[lane]),
      " is not ordered after the ", entry == Cell::Write ? "write" : "read",
      " by ", describeMaker(earlier),
      pcIsWhole ? ", " + warp.kernel.describe(code[cell.pc(entry)]) : "");
}

void checkRaces(Warp &warp, const Access &access, const WatchedMemory &memory,
                Mask lanes, const Lanes<uint64_t> &offsets) {
  RaceCheck check(warp, access, memory);
  const unsigned width = access.width;
  if (access.kind != Access::Kind::Read) {
    forEachLane(
        lanes, [&](unsigned lane) { check.write(lane, offsets[lane], width); });
  } else if (access.sizes) {
    forEachLane(lanes, [&](unsigned lane) {
      check.read(lane, offsets[lane], (*access.sizes)[lane]);
    });
  } else {
    // A cell keeps two readers, so of a run of lanes with one address, the two
    // ends stand for all.
    const Mask repeats = lanes & lanes << 1 & lanesWhere([&](unsigned lane) {
                           return offsets[lane] == offsets[lane ? lane - 1 : 0];
                         });
    forEachLane(lanes & ~(repeats & repeats >> 1),
                [&](unsigned lane) { check.read(lane, offsets[lane], width); });
  }
}

void checkRaces(Warp &warp, const Access &access, const WatchedMemory &memory,
                uint64_t offset, uint64_t bytes) {
  RaceCheck check(warp, access, memory);
  const unsigned lane = firstLane(access.lanes);
  for (const uint64_t end = offset + bytes; offset < end;) {
    const uint64_t next =
        std::min(end, alignUp(offset + 1, Shadow::kChunkBytes));
    if (access.kind == Access::Kind::Read)
      check.read(lane, offset, next - offset);
    else
      check.write(lane, offset, next - offset);
    offset = next;
  }
}

} // namespace raddle::sim
