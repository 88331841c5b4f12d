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

void Sectors::assign(uint64_t offset, uint64_t bytes) {
  constexpr uint64_t kBits = SectorSet::kWordSectors;
  const uint64_t first = offset / kSectorBytes;
  const uint64_t last = (offset + bytes - 1) / kSectorBytes;
  count = 0;
  for (uint64_t index = first / kBits; index <= last / kBits; ++index)
    words[count++] = {index, ~uint64_t{0}};
  words[0].bits <<= first % kBits;
  words[count - 1].bits &= ~uint64_t{0} >> (kBits - 1 - last % kBits);
}

uint64_t Sectors::size() const {
  uint64_t sum = 0;
#pragma clang loop vectorize(disable) unroll(disable)
  for (const Word &word : std::span(words).first(count))
    sum += std::popcount(word.bits);
  return sum;
}

bool Sectors::meets(SectorSet &set) const {
  return std::ranges::any_of(std::span(words).first(count), [&](Word word) {
    return set.word(word.index) & word.bits;
  });
}

void Sectors::insertInto(SectorSet &set) const {
  for (const Word &word : std::span(words).first(count))
    set.insert(word.index, word.bits);
}

/// Whether the request goes into `coalescing` and `access_bytes`. Atomics and
/// polls do not: their number depends on the order of the warps.
static bool isRated(const Allocation &allocation, const Access &access) {
  return allocation.kind != Allocation::Kind::Constant && access.counted &&
         (!access.semantics.strong || access.kind == Access::Kind::Write);
}

/// Finds the sectors of scattered lanes, and gives their distinct bytes.
static uint64_t gatherSectors(const Access &access, Mask lanes,
                              const Lanes<uint64_t> &offsets,
                              Sectors &sectors) {
  // Aligned pieces of one width are apart or start together. Sort them by
  // start, and then by size.
  constexpr unsigned kSizes = 32;
  Lanes<uint64_t> storage;
  unsigned count = 0;
  forEachLane(lanes, [&](unsigned lane) {
    storage[count++] = offsets[lane] * kSizes +
                       (access.sizes ? (*access.sizes)[lane] : access.width);
  });
  const auto pieces = std::span(storage).first(count);
  if (!std::ranges::is_sorted(pieces))
    std::ranges::sort(pieces);
  uint64_t distinct = 0, end = 0;
  for (const uint64_t piece : pieces) {
    const uint64_t offset = piece / kSizes, size = piece % kSizes;
    distinct += offset + size - std::max(offset, end);
    end = offset + size;
    sectors.add(offset / kSectorBytes);
  }
  return distinct;
}

void countGlobalRequest(Tally &tally, const Allocation &allocation,
                        const Access &access, Mask lanes,
                        const Lanes<uint64_t> &offsets, Sectors &sectors) {
  const uint64_t width = access.width, start = offsets[firstLane(lanes)];
  uint64_t moved = std::popcount(lanes) * width, asked = 0;
  uint64_t gaps = 0, spread = 0;
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    gaps |= offsets[lane] - start - lane * width;
    spread |= offsets[lane] - start;
  }
  if (!access.sizes && (!spread || (!gaps && lanes == kAllLanes))) {
    asked = spread ? moved : width;
    sectors.assign(start, asked);
  } else {
    asked = gatherSectors(access, lanes, offsets, sectors);
  }
  if (access.sizes)
    forEachLane(lanes,
                [&](unsigned lane) { moved -= width - (*access.sizes)[lane]; });

  if (allocation.kind == Allocation::Kind::Host)
    tally.mappedBytes += asked;
  if (!isRated(allocation, access))
    return;
  tally.askedBytes += asked;
  tally.touchedSectors += sectors.size();
  tally.movedBytes += moved;
  tally.weightedWidths += moved * width;
}

void countGlobalRun(Tally &tally, const Allocation &allocation,
                    const Access &access, uint64_t bytes) {
  constexpr uint64_t kBulkWidth = 16;
  if (allocation.kind == Allocation::Kind::Host)
    tally.mappedBytes += bytes;
  if (!isRated(allocation, access))
    return;
  tally.askedBytes += bytes;
  tally.movedBytes += bytes;
  tally.weightedWidths += bytes * kBulkWidth;
}

/// The extra wavefronts of lanes that need `units` in `banks`. A bank here is
/// as wide as a lane's access, and each phase has its own.
static unsigned countConflicts(const Lanes<uint32_t> &units,
                               const Lanes<uint32_t> &banks, Mask lanes,
                               unsigned phaseLanes) {
  Lanes<uint8_t> depths{};
  while (lanes) {
    const unsigned first = firstLane(lanes);
    ++depths[banks[first]];
    lanes &= ~lanesWhere([&](unsigned lane) {
      return !((units[lane] ^ units[first]) | (banks[lane] ^ banks[first]));
    });
  }
  unsigned extra = 0;
  for (size_t first = 0; first < kWarpSize; first += phaseLanes)
    extra +=
        std::max<unsigned>(
            1, std::ranges::max(std::span(depths).subspan(first, phaseLanes))) -
        1;
  return extra;
}

void countSharedRequest(Tally &tally, unsigned width, Mask lanes,
                        const Lanes<uint64_t> &offsets) {
  const unsigned shift = std::countr_zero(std::max(width, 4U));
  const unsigned phaseLanes = 128 >> shift;
  Mask phaseStarts = 0;
  for (unsigned first = 0; first < kWarpSize; first += phaseLanes) {
    phaseStarts |= Mask{1} << first;
    tally.fewestWavefronts += lanes >> first << (kWarpSize - phaseLanes) != 0;
  }
  Lanes<uint32_t> units, banks;
  for (unsigned lane = 0; lane < kWarpSize; ++lane) {
    units[lane] = static_cast<uint32_t>(offsets[lane]) >> shift;
    banks[lane] = (lane & -phaseLanes) | (units[lane] & (phaseLanes - 1));
  }

  // Most requests give each lane a bank of its own, or its neighbour's unit.
  lanes &= ~(lanes << 1 & lanesLikePrevious(units) & ~phaseStarts);
  Mask used = 0;
#pragma clang loop vectorize(enable) unroll(disable)
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    used |= (lanes >> lane & 1) << banks[lane];
  if (std::popcount(used) != std::popcount(lanes))
    tally.extraWavefronts += countConflicts(units, banks, lanes, phaseLanes);
}

} // namespace raddle::sim
