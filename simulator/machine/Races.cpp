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
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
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
                             access.semantics.strong) |
              (access.semantics.strong && access.kind != Access::Kind::Read
                   ? StampFields::kStrongWrite
                   : 0)),
        pc(warp.currentPc()),
        needsFence(access.async && memory.space == Space::Shared) {}

  /// For a read or a strong write.
  [[gnu::always_inline]] void share(unsigned lane, uint64_t offset,
                                    unsigned width) {
    const Stamp own = stamp | Stamp{lane} << StampFields::kLaneShift;
    for (Cell &cell : memory.shadow.cells(offset, width)) {
      check(cell, Cell::Write, lane, offset);
      const Stamp last = cell.stamp(Cell::Latest);
      const Stamp other = cell.stamp(Cell::Other);
      if ((last | other | own) & StampFields::kStrongWrite) [[unlikely]]
        for (const Cell::Entry entry : {Cell::Latest, Cell::Other})
          if (const Stamp earlier = cell.stamp(entry);
              (earlier | own) & StampFields::kStrongWrite)
            checkClosely({earlier}, cell, entry, lane, offset);
      if (outranks(last, other, own))
        cell.set(Cell::Other, last, cell.pc(Cell::Latest));
      cell.set(Cell::Latest, own, pc);
    }
  }

  [[gnu::always_inline]] void write(unsigned lane, uint64_t offset,
                                    unsigned width) {
    std::span<Cell> cells = memory.shadow.cells(offset, width);
    for (Cell &cell : cells) {
      check(cell, Cell::Write, lane, offset);
      check(cell, Cell::Latest, lane, offset);
      check(cell, Cell::Other, lane, offset);
    }
    if (width == Shadow::kChunkBytes)
      cells = {&memory.shadow.merge(offset), 1};
    for (Cell &cell : cells) {
      cell.set(Cell::Latest, 0, 0);
      cell.set(Cell::Other, 0, 0);
      cell.set(Cell::Write, stamp | Stamp{lane} << StampFields::kLaneShift, pc);
    }
  }

private:
  /// Whether the access `last` is more worth keeping than `other`, beside
  /// `own`. The more distant a thread is, the less likely it is to be ordered
  /// before a later write.
  [[gnu::always_inline]] bool outranks(Stamp last, Stamp other,
                                       Stamp own) const {
    if ((last ^ own) >> StampFields::kClusterShift)
      return last;
    if ((other ^ own) >> StampFields::kClusterShift && other)
      return false;
    if ((last ^ own) >> StampFields::kAgentShift)
      return true;
    return (last ^ own) >> StampFields::kLaneShift &&
           (!((other ^ own) >> StampFields::kAgentShift) ||
            ordering.surelyFollows({other}));
  }

  /// Neighbouring cells were mostly accessed by one instruction of one warp, so
  /// it pays to remember the last stamp that was over for all lanes.
  [[gnu::always_inline]] void check(Cell &cell, Cell::Entry entry,
                                    unsigned lane, uint64_t offset) {
    constexpr Stamp kLane = Stamp{kWarpSize - 1} << StampFields::kLaneShift;
    const Stamp earlier = cell.stamp(entry);
    if ((earlier & ~kLane) == harmless[entry]) [[likely]]
      return;
    // Another cluster may have split the chunk since it was looked up.
    if (earlier == Shadow::kSplit)
      return;
    if (entry != Cell::Write && earlier && memory.space == Space::Global)
      warp.cluster.keepRecording(cell.pc(entry));
    if (ordering.surelyFollows({earlier}))
      harmless[entry] = earlier & ~kLane;
    else
      checkClosely({earlier}, cell, entry, lane, offset);
    if (entry == Cell::Write && earlier)
      checkCoherence({earlier}, cell, entry, lane, offset);
    if (entry == Cell::Write && needsFence && !ordering.isFenced({earlier}))
      report("missing fence.proxy.async", {earlier}, cell, entry, lane, offset);
  }

  /// No barrier or flag makes the non-coherent cache see the write `earlier`.
  void checkCoherence(StampFields earlier, Cell &cell, Cell::Entry entry,
                      unsigned lane, uint64_t offset) {
    if (access.semantics.nonCoherent)
      report("ld.global.nc of what this kernel writes", earlier, cell, entry,
             lane, offset);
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
  std::array<Stamp, 3> harmless{}; ///< By Cell::Entry.
};

} // namespace

static bool isPlainWrite(const Access &access) {
  return access.kind != Access::Kind::Read && !access.semantics.strong;
}

void RaceCheck::checkClosely(StampFields earlier, Cell &cell, Cell::Entry entry,
                             unsigned lane, uint64_t offset) {
  if (earlier.isStrongWrite())
    checkCoherence(earlier, cell, entry, lane, offset);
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
      " is not ordered after the ",
      entry == Cell::Write || earlier.isStrongWrite() ? "write" : "read",
      " by ", describeMaker(earlier),
      pcIsWhole ? ", " + warp.kernel.describe(code[cell.pc(entry)]) : "");
}

void checkRaces(Warp &warp, const Access &access, const WatchedMemory &memory,
                Mask lanes, const Lanes<uint64_t> &offsets) {
  RaceCheck check(warp, access, memory);
  const unsigned width = access.width;
  if (isPlainWrite(access)) {
    for (; lanes; lanes &= lanes - 1)
      check.write(firstLane(lanes), offsets[firstLane(lanes)], width);
    return;
  }
  const Lanes<uint32_t> *sizes = access.sizes;
  if (!sizes) {
    // A cell keeps two such accesses, so of a run of lanes with one address,
    // the two ends stand for all.
    const Mask repeats = lanes & lanes << 1 & lanesLikePrevious(offsets);
    lanes &= ~(repeats & repeats >> 1);
  }
  for (; lanes; lanes &= lanes - 1) {
    const unsigned lane = firstLane(lanes);
    check.share(lane, offsets[lane], sizes ? (*sizes)[lane] : width);
  }
}

void checkRaces(Warp &warp, const Access &access, const WatchedMemory &memory,
                uint64_t offset, uint64_t bytes) {
  RaceCheck check(warp, access, memory);
  const unsigned lane = firstLane(access.lanes);
  for (const uint64_t end = offset + bytes; offset < end;) {
    const uint64_t next =
        std::min(end, alignUp(offset + 1, Shadow::kChunkBytes));
    if (!isPlainWrite(access))
      check.share(lane, offset, next - offset);
    else
      check.write(lane, offset, next - offset);
    offset = next;
  }
}

} // namespace raddle::sim
