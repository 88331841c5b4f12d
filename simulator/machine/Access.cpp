//===- Access.cpp - The hook that every memory access passes --------------===//

#include "simulator/machine/Access.h"

#include "simulator/Support.h"
#include "simulator/machine/Cluster.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Launch.h"
#include "simulator/machine/Memory.h"
#include "simulator/machine/Races.h"
#include "simulator/machine/Shadow.h"
#include "simulator/machine/Traffic.h"
#include "simulator/machine/Warp.h"
#include "simulator/ptx/Syntax.h"

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>

namespace raddle::sim {
namespace {

/// A stretch of addresses that is one array on the host.
struct Region {
  Space space = Space::Generic;
  uint64_t base = 0, size = 0;
  std::byte *data = nullptr;
  Allocation *allocation = nullptr; ///< For global and constant memory.
  Shadow *shadow = nullptr;         ///< If races are looked for.
};

} // namespace

Access::Access(Warp &warp, Kind kind, const Instruction &instruction,
               unsigned width, Mask lanes)
    : Access(warp, kind, instruction.space, width, lanes) {
  semantics = instruction.semantics;
  setAddresses(warp, instruction.base, instruction.wideBase,
               instruction.offset);
  if (space == Space::Const)
    for (uint64_t &address : addresses)
      address += windowOf(Space::Const);
}

void Access::setAddresses(Warp &warp, Slot base, bool wide, int64_t offset) {
  if (wide) {
    const Lanes<uint64_t> &bases = warp.row<uint64_t>(base);
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      addresses[lane] = bases[lane] + offset;
  } else {
    const Lanes<uint32_t> &bases = warp.row(base);
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      addresses[lane] = bases[lane] + static_cast<uint32_t>(offset);
  }
}

Block &blockAt(Warp &warp, unsigned lane, uint32_t address) {
  const unsigned tag = address >> kRankShift;
  if (tag == 0)
    return warp.block;
  if (tag > warp.cluster.blocks.size())
    warp.fault(CUDA_ERROR_ILLEGAL_ADDRESS, lane,
               "out of bounds: the shared address ", Hex{address},
               " is in no block of the cluster");
  Block &block = warp.cluster.blocks[tag - 1];
  if (!block.liveWarps)
    warp.fault(CUDA_ERROR_ILLEGAL_ADDRESS, lane, "block ", block.rank,
               " of the cluster has ended, and its shared memory with it");
  if (&block != &warp.block && !warp.cluster.barrierPhase &&
      warp.cluster.launch.settings.checks)
    warp.fault(CUDA_ERROR_ILLEGAL_ADDRESS, lane, "block ", block.rank,
               " of the cluster may not have started: barrier.cluster is "
               "missing");
  return block;
}

static Region globalRegion(Warp &warp, const Access &access, uint64_t address) {
  Launch &launch = warp.cluster.launch;
  auto &recent = warp.cluster.recent;
  Allocation *&allocation = recent[warp.currentPc() % recent.size()];
  if (!allocation || address - allocation->base >= allocation->size)
    allocation = launch.touch(address);
  if (!allocation)
    return {.space = Space::Global};
  if (access.kind != Access::Kind::Read && launch.settings.checks &&
      !allocation->watched)
    launch.watch(*allocation);
  return {allocation->kind == Allocation::Kind::Constant ? Space::Const
                                                         : Space::Global,
          allocation->base,
          allocation->size,
          allocation->data,
          allocation,
          allocation->watched ? &allocation->shadow : nullptr};
}

/// The region that `lane` aims at, whether or not it hits.
static Region regionOf(Warp &warp, const Access &access, unsigned lane) {
  const uint64_t address = access.addresses[lane];
  Space space = access.space;
  uint64_t window = 0;
  if (space == Space::Generic) {
    space = static_cast<Space>(address >> kWindowShift);
    window = windowOf(space);
  }
  Launch &launch = warp.cluster.launch;
  switch (space) {
  case Space::Shared: {
    Block &block = blockAt(warp, lane, address);
    const uint32_t start = static_cast<uint32_t>(address) >> kRankShift
                                                                 << kRankShift;
    return {space,
            window + start + kSharedBase,
            block.shared.size(),
            block.shared.data(),
            nullptr,
            launch.settings.checks ? &block.shadow : nullptr};
  }
  case Space::Local:
    return {space, window, warp.kernel.localBytes, warp.local.data()};
  case Space::Param:
    return {space, window, launch.parameters.size(), launch.parameters.data()};
  default:
    return globalRegion(warp, access, address);
  }
}

static const char *nameOf(Space space) {
  switch (space) {
  case Space::Shared:
    return "shared memory";
  case Space::Local:
    return "local memory";
  case Space::Param:
    return "parameters";
  default:
    return "constant memory";
  }
}

[[noreturn, gnu::cold]] static void
reportBadAddress(Warp &warp, const Access &access, const Region &region,
                 unsigned lane, uint64_t bytes) {
  const uint64_t address = access.addresses[lane];
  const std::string place =
      region.space == Space::Global
          ? warp.cluster.launch.memory.locate(address)
          : concat("offset ", static_cast<int64_t>(address - region.base),
                   " of ", region.size, " bytes of ", nameOf(region.space));
  const bool misaligned = address % access.width;
  warp.fault(misaligned ? CUDA_ERROR_MISALIGNED_ADDRESS
                        : CUDA_ERROR_ILLEGAL_ADDRESS,
             lane, misaligned ? "misaligned: " : "out of bounds: ",
             access.kind == Access::Kind::Read ? "read" : "write", " of ",
             bytes, " bytes at ", place);
}

/// Tells the scheduler what the access means for those who wait.
static void noteProgress(Warp &warp, const Access &access, const Region &region,
                         unsigned lane) {
  if (access.kind == Access::Kind::Read) {
    warp.cluster.pollsGlobal |= access.semantics.strong && region.allocation;
    return;
  }
  if (region.space == Space::Const || region.space == Space::Param)
    warp.fault(CUDA_ERROR_ILLEGAL_ADDRESS, lane, "write to ",
               nameOf(region.space));
  // An update tells for itself whether it changed anything.
  if (access.kind == Access::Kind::Update) {
    warp.cluster.pollsGlobal |= region.space == Space::Global;
  } else if (region.space != Space::Local) {
    warp.noteEffect();
    warp.cluster.tally.globalWrites += region.space == Space::Global;
  }
}

/// Adds to the footprint, and tells whether the race detector needs to look.
static bool noteSectors(Warp &warp, const Access &access, const Region &region,
                        const Sectors &sectors) {
  Allocation &allocation = *region.allocation;
  if (access.kind != Access::Kind::Write)
    sectors.insertInto(allocation.read);
  if (access.kind != Access::Kind::Read)
    sectors.insertInto(allocation.written);
  if (!region.shadow || access.kind != Access::Kind::Read)
    return region.shadow;
  if (sectors.meets(allocation.written))
    warp.cluster.keepRecording(warp.currentPc());
  if (!warp.cluster.recordsRead(warp.currentPc()))
    return false;
  sectors.insertInto(allocation.recorded);
  return true;
}

void resolve(Warp &warp, const Access &access, Lanes<std::byte *> &hosts) {
  // Nearly always, all lanes hit one region and this makes one trip.
  for (Mask left = access.lanes; left;) {
    const unsigned first = firstLane(left);
    const Region region = regionOf(warp, access, first);
    Lanes<uint64_t> offsets;
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      offsets[lane] = access.addresses[lane] - region.base;

    const uint64_t alignment = access.width - 1;
    const uint64_t starts =
        region.size > alignment ? region.size - alignment : 0;
    // An offset is out of range if it, or the room after it, is negative.
    uint64_t strays = 0;
    for (unsigned lane = 0; lane < kWarpSize; ++lane)
      strays |= ((offsets[lane] | (starts - 1 - offsets[lane])) >> 63) |
                (access.addresses[lane] & alignment);
    Mask hits = !strays ? kAllLanes : lanesWhere([&](unsigned lane) {
      return offsets[lane] < starts && !(access.addresses[lane] & alignment);
    });
    if (access.sizes)
      forEachLane(left & ~hits, [&](unsigned lane) {
        if (offsets[lane] < region.size &&
            (*access.sizes)[lane] <= region.size - offsets[lane] &&
            !(access.addresses[lane] & alignment))
          hits |= Mask{1} << lane;
      });
    hits &= left;
    if (!hasLane(hits, first))
      reportBadAddress(warp, access, region, first, access.width);

    if (left == access.lanes && region.space != Space::Local) {
      const auto data = reinterpret_cast<uintptr_t>(region.data);
      auto &numbers = reinterpret_cast<Lanes<uintptr_t> &>(hosts);
      for (unsigned lane = 0; lane < kWarpSize; ++lane)
        numbers[lane] = data + offsets[lane];
    } else {
      const uint64_t stride = region.space == Space::Local ? region.size : 0;
      forEachLane(hits, [&](unsigned lane) {
        hosts[lane] = region.data + lane * stride + offsets[lane];
      });
    }
    left &= ~hits;

    noteProgress(warp, access, region, first);
    Tally &tally = warp.cluster.tally;
    bool watched = region.shadow;
    if (region.allocation) {
      Sectors sectors;
      countGlobalRequest(tally, *region.allocation, access, hits, offsets,
                         sectors);
      watched = noteSectors(warp, access, region, sectors);
    } else if (region.space == Space::Shared && access.counted) {
      countSharedRequest(tally, access.width, hits, offsets);
    }
    if (watched)
      checkRaces(warp, access, {region.space, *region.shadow, region.data},
                 hits, offsets);
  }
}

std::byte *resolveRun(Warp &warp, const Access &access, uint64_t bytes) {
  const unsigned lane = firstLane(access.lanes);
  const Region region = regionOf(warp, access, lane);
  const uint64_t offset = access.addresses[lane] - region.base;
  if (access.addresses[lane] % access.width || offset > region.size ||
      bytes > region.size - offset)
    reportBadAddress(warp, access, region, lane, bytes);
  noteProgress(warp, access, region, lane);
  if (region.allocation)
    countGlobalRun(warp.cluster.tally, *region.allocation, access, bytes);
  for (uint64_t done = 0; done < bytes; done += Sectors::kMaxRunBytes) {
    const uint64_t part = std::min(bytes - done, Sectors::kMaxRunBytes);
    bool watched = region.shadow;
    if (region.allocation) {
      Sectors sectors;
      sectors.assign(offset + done, part);
      watched = noteSectors(warp, access, region, sectors);
    }
    if (watched)
      checkRaces(warp, access, {region.space, *region.shadow, region.data},
                 offset + done, part);
  }
  return region.data + offset;
}

} // namespace raddle::sim
