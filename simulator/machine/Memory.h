//===- Memory.h - Global memory -------------------------------------------===//

#ifndef RADDLE_SIMULATOR_MACHINE_MEMORY_H
#define RADDLE_SIMULATOR_MACHINE_MEMORY_H

#include "simulator/Support.h"
#include "simulator/machine/Shadow.h"
#include "simulator/ptx/Syntax.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace raddle::sim {

/// A generic address is global, unless its top byte names another space. The
/// addresses within those fit in 32 bits.
constexpr unsigned kWindowShift = 56;
constexpr uint64_t windowOf(Space space) {
  return space <= Space::Global ? 0
                                : static_cast<uint64_t>(space) << kWindowShift;
}

constexpr uint64_t kSectorBytes = 32;

/// A set of the sectors of one allocation, which threads may add to at once.
class SectorSet {
public:
  /// How many sectors one word of the set stands for.
  static constexpr uint64_t kWordSectors = 64;

  void cover(uint64_t bytes);

  uint64_t word(uint64_t index) {
    return std::atomic_ref(words[index]).load(std::memory_order_relaxed);
  }

  void insert(uint64_t index, uint64_t bits) {
    const uint64_t old = word(index);
    if (!(bits & ~old))
      return;
    std::atomic_ref(words[index]).fetch_or(bits, std::memory_order_relaxed);
    if (!old)
      std::atomic_ref(usedPages[index / kPageWords])
          .store(true, std::memory_order_relaxed);
  }

  /// Empties the set and any `shadow`'s record of it. Returns its former size.
  uint64_t drain(Shadow *shadow);

private:
  /// A small launch must not pay for all of a large allocation.
  static constexpr uint64_t kPageWords = 64;
  std::vector<uint64_t> words;
  std::vector<uint8_t> usedPages;
};

struct Allocation {
  enum class Kind : uint8_t { Device, Constant, Host };

  Kind kind = Kind::Device;
  uint64_t base = 0, size = 0;
  std::byte *data = nullptr;
  Buffer<std::byte> owned;

  // The state of the running launch.
  std::atomic<bool> touched = false;
  std::atomic<bool> watched = false; ///< Whether `shadow` is in use.
  SectorSet read, written;
  SectorSet recorded; ///< The sectors with reads in `shadow`.
  Shadow shadow;
};

/// All allocations, by address. Device addresses are never used twice, lie far
/// apart, and mean nothing to the host: a stale or stray pointer faults.
class Memory {
public:
  /// Allocates `size` bytes of garbage.
  Allocation &allocate(Allocation::Kind kind, uint64_t size, uint64_t seed);
  void release(const Allocation &allocation);

  /// The allocation that holds `address`, or null.
  Allocation *find(uint64_t address);
  /// Says where `address` lies, for a fault's message.
  std::string locate(uint64_t address) const;

  uint64_t deviceBytes() const { return bytesInUse; }

private:
  uint64_t placeConstant(uint64_t size) const;

  std::map<uint64_t, Allocation> allocations;
  uint64_t nextAddress = uint64_t{1} << 45;
  uint64_t bytesInUse = 0;
};

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_MACHINE_MEMORY_H
