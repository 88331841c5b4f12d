//===- Memory.cpp - Global memory -----------------------------------------===//

#include "simulator/machine/Memory.h"

#include "simulator/Support.h"
#include "simulator/machine/Shadow.h"
#include "simulator/ptx/Syntax.h"

#include <cuda.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string>
#include <utility>

namespace raddle::sim {

/// The least distance between device allocations.
constexpr uint64_t kGapBytes = 1 << 20;
/// An address this far before an allocation is taken to be meant for it.
constexpr uint64_t kNearBytes = 4 << 10;
/// What cuMemAlloc promises. An allocation is aligned to no more.
constexpr uint64_t kAlignment = 256;

void SectorSet::cover(uint64_t bytes) {
  usedPages.resize(bytes / (kPageWords * kWordSectors * kSectorBytes) + 1);
  words.resize(usedPages.size() * kPageWords);
}

uint64_t SectorSet::drain(Shadow *shadow) {
  constexpr uint64_t kWordBytes = kWordSectors * kSectorBytes;
  uint64_t count = 0;
  for (size_t page = 0; page < usedPages.size(); ++page) {
    if (!std::exchange(usedPages[page], false))
      continue;
    for (size_t index = page * kPageWords; index < (page + 1) * kPageWords;
         ++index) {
      if (words[index] && shadow)
        shadow->forget(index * kWordBytes, kWordBytes);
      count += std::popcount(std::exchange(words[index], 0));
    }
  }
  return count;
}

Allocation &Memory::allocate(Allocation::Kind kind, uint64_t size,
                             uint64_t seed) {
  Buffer<std::byte> storage = allocateZeros<std::byte>(size + kAlignment);
  const auto host = reinterpret_cast<uint64_t>(storage.get());
  std::byte *data = storage.get() + (alignUp(host, kAlignment) - host);
  Random(seed).fill({data, size});

  uint64_t base = alignUp(host, kAlignment);
  if (kind == Allocation::Kind::Constant) {
    base = placeConstant(size);
  } else if (kind == Allocation::Kind::Device) {
    base = nextAddress + kAlignment;
    nextAddress += alignUp(size, kGapBytes) + 2 * kGapBytes;
  }
  if (kind != Allocation::Kind::Host)
    bytesInUse += size;
  Allocation &allocation = allocations[base];
  allocation.kind = kind;
  allocation.base = base;
  allocation.size = size;
  allocation.data = data;
  allocation.owned = std::move(storage);
  return allocation;
}

/// Constants have only 32 bits of addresses, so they use them again.
uint64_t Memory::placeConstant(uint64_t size) const {
  constexpr uint64_t kWindow = windowOf(Space::Const);
  uint64_t base = kWindow + kNearBytes;
  for (auto next = allocations.lower_bound(base);
       next != allocations.end() && next->first < base + size + kNearBytes;
       ++next)
    base =
        alignUp(next->first + next->second.size, kNearBytes) + 2 * kNearBytes;
  if ((base + size - kWindow) >> 32)
    throw Fault(CUDA_ERROR_OUT_OF_MEMORY, "constant memory is full");
  return base;
}

void Memory::release(const Allocation &allocation) {
  if (allocation.kind != Allocation::Kind::Host)
    bytesInUse -= allocation.size;
  allocations.erase(allocations.find(allocation.base));
}

Allocation *Memory::find(uint64_t address) {
  const auto next = allocations.upper_bound(address);
  if (next == allocations.begin())
    return nullptr;
  Allocation &allocation = std::prev(next)->second;
  return address - allocation.base < allocation.size ? &allocation : nullptr;
}

std::string Memory::locate(uint64_t address) const {
  const auto next = allocations.upper_bound(address + kNearBytes);
  if (next != allocations.begin()) {
    const Allocation &near = std::prev(next)->second;
    if (address < near.base + near.size + kGapBytes)
      return concat("offset ", static_cast<int64_t>(address - near.base),
                    " of an allocation of ", near.size, " bytes");
  }
  return concat("address ", Hex{address}, ", which is in no allocation");
}

} // namespace raddle::sim
