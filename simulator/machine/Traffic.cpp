//===- Traffic.cpp - Counts sectors and bank conflicts --------------------===//

#include "simulator/machine/Traffic.h"

#include "simulator/Support.h"
#include "simulator/machine/Access.h"
#include "simulator/machine/Launch.h"
#include "simulator/machine/Memory.h"
#include "simulator/machine/Warp.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>

namespace raddle::sim {

static void insertSectors(Allocation &allocation, const Access &access,
                          uint64_t first, uint64_t last) {
  if (access.kind != Access::Kind::Write)
    allocation.read.insert(first, last);
  if (access.kind != Access::Kind::Read)
    allocation.written.insert(first, last);
}

/// Whether the request goes into `coalescing` and `access_bytes`. Atomics and
/// polls do not: their number depends on the order of the warps.
static bool isRated(const Allocation &allocation, const Access &access) {
  return allocation.kind != Allocation::Kind::Constant && access.counted &&
         (!access.semantics.strong || access.kind == Access::Kind::Write);
}

void countGlobalRequest(Tally &tally, Allocation &allocation,
                        const Access &access, Mask lanes,
                        const Lanes<uint64_t> &offsets) {
  const uint64_t width = access.width, start = offsets[firstLane(lanes)];
  uint64_t moved = std::popcount(lanes) * width, asked = 0, sectors = 0;
  uint64_t gaps = 0, spread = 0;
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    gaps |= offsets[lane] - start - lane * access.width;
    spread |= offsets[lane] - start;
  }

  if (!access.sizes && (!spread || (!gaps && lanes == kAllLanes))) {
    asked = spread ? moved : width;
    const uint64_t last = (start + asked - 1) / kSectorBytes;
    sectors = last - start / kSectorBytes + 1;
    insertSectors(allocation, access, start / kSectorBytes, last);
  } else {
    // Aligned pieces of one width are apart or start together. Sort them by
    // start, and then by size.
    constexpr unsigned kSizes = 32;
    Lanes<uint64_t> storage;
    unsigned count = 0;
    moved = 0;
    forEachLane(lanes, [&](unsigned lane) {
      const uint64_t size = access.sizes ? (*access.sizes)[lane] : width;
      storage[count++] = offsets[lane] * kSizes + size;
      moved += size;
    });
    const auto pieces = std::span(storage).first(count);
    if (!std::ranges::is_sorted(pieces))
      std::ranges::sort(pieces);
    uint64_t end = 0, lastSector = ~uint64_t{0};
    for (const uint64_t piece : pieces) {
      const uint64_t offset = piece / kSizes, size = piece % kSizes;
      asked += offset + size - std::max(offset, end);
      end = offset + size;
      if (offset / kSectorBytes == lastSector)
        continue;
      lastSector = offset / kSectorBytes;
      ++sectors;
      insertSectors(allocation, access, lastSector, lastSector);
    }
  }

  if (allocation.kind == Allocation::Kind::Host)
    tally.mappedBytes += asked;
  if (!isRated(allocation, access))
    return;
  tally.askedBytes += asked;
  tally.touchedSectors += sectors;
  tally.movedBytes += moved;
  tally.weightedWidths += moved * width;
}

void countGlobalRun(Tally &tally, Allocation &allocation, const Access &access,
                    uint64_t offset, uint64_t bytes) {
  constexpr uint64_t kBulkWidth = 16;
  insertSectors(allocation, access, offset / kSectorBytes,
                (offset + bytes - 1) / kSectorBytes);
  if (allocation.kind == Allocation::Kind::Host)
    tally.mappedBytes += bytes;
  if (!isRated(allocation, access))
    return;
  tally.askedBytes += bytes;
  tally.movedBytes += bytes;
  tally.weightedWidths += bytes * kBulkWidth;
}

/// The wavefronts of one phase. A unit is a lane's share of the banks, of which
/// `unitsPerRow` go across.
static unsigned countWavefronts(const Lanes<uint32_t> &units, Mask lanes,
                                unsigned unitsPerRow) {
  // Most phases are free of conflicts, and those need no search.
  Lanes<uint32_t> taken;
  bool conflicts = false;
  forEachLane(lanes, [&](unsigned lane) {
    taken[units[lane] & (unitsPerRow - 1)] = units[lane];
  });
  forEachLane(lanes, [&](unsigned lane) {
    conflicts |= taken[units[lane] & (unitsPerRow - 1)] != units[lane];
  });
  if (!conflicts)
    return 1;

  Lanes<uint8_t> depths{};
  while (lanes) {
    const uint32_t unit = units[firstLane(lanes)];
    ++depths[unit & (unitsPerRow - 1)];
    lanes &= ~lanesWhere([&](unsigned lane) { return units[lane] == unit; });
  }
  return std::ranges::max(depths);
}

void countSharedRequest(Tally &tally, unsigned width, Mask lanes,
                        const Lanes<uint64_t> &offsets) {
  const unsigned shift = std::countr_zero(std::max(width, 4U));
  const unsigned phaseLanes = 128 >> shift;
  Lanes<uint32_t> units;
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    units[lane] = static_cast<uint32_t>(offsets[lane]) >> shift;
  for (unsigned first = 0; first < kWarpSize; first += phaseLanes) {
    const Mask phase = lanes & kAllLanes >> (kWarpSize - phaseLanes) << first;
    if (!phase)
      continue;
    ++tally.fewestWavefronts;
    tally.extraWavefronts += countWavefronts(units, phase, phaseLanes) - 1;
  }
}

} // namespace raddle::sim
