//===- Shadow.h - The latest accesses to a stretch of memory --------------===//
//
// A Cell remembers the last plain write of the bytes that it covers, and two of
// the accesses since, which may go on side by side: reads and strong writes.
// It covers a chunk of 16 bytes until a narrower access comes; then the chunk
// is split into granules as wide as the kernel's narrowest write. No write
// covers only a part of a granule, so two accesses that meet in a cell, one of
// them a write, do overlap.
//
// The threads that run different clusters share the cells of global memory with
// no lock. One may overwrite what another recorded, but a cell only ever holds
// accesses that did happen: a race may be missed, and none is made up.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_SIMULATOR_MACHINE_SHADOW_H
#define RADDLE_SIMULATOR_MACHINE_SHADOW_H

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <new>
#include <span>

namespace raddle::sim {

struct Free {
  void operator()(void *memory) const { std::free(memory); }
};
template <typename T>
using Buffer = std::unique_ptr<T[], Free>;

template <typename T>
Buffer<T> adopt(void *memory) {
  if (!memory)
    throw std::bad_alloc();
  return Buffer<T>(static_cast<T *>(memory));
}

/// Unlike a vector's, the pages of a large buffer cost nothing until touched.
template <typename T>
Buffer<T> allocateZeros(size_t count) {
  return adopt<T>(std::calloc(count, sizeof(T)));
}

/// Who accessed memory, and when. 0 stands for nobody. See Ordering.h.
using Stamp = uint64_t;

class Cell {
public:
  enum Entry : uint8_t { Write, Latest, Other };

  Stamp stamp(Entry entry) {
    return std::atomic_ref(stamps[entry]).load(std::memory_order_acquire);
  }
  /// The low bits of the index of the instruction.
  uint16_t pc(Entry entry) {
    return std::atomic_ref(pcs[entry]).load(std::memory_order_relaxed);
  }
  void set(Entry entry, Stamp stamp, uint16_t pc) {
    std::atomic_ref(pcs[entry]).store(pc, std::memory_order_relaxed);
    std::atomic_ref(stamps[entry]).store(stamp, std::memory_order_release);
  }

private:
  std::array<Stamp, 3> stamps;
  std::array<uint16_t, 3> pcs;
};

class Shadow {
public:
  static constexpr unsigned kChunkBytes = 16;
  /// In place of a chunk's write, says that its granules hold the record.
  static constexpr Stamp kSplit = ~Stamp{0};

  /// Gets ready for a kernel none of whose writes is narrower than `granule`.
  void cover(uint64_t bytes, unsigned granule) {
    if (!chunks) {
      chunkCount = bytes / kChunkBytes + 1;
      chunks = allocateZeros<Cell>(chunkCount);
    }
    shift = std::countr_zero(granule);
    const uint64_t needed = chunkCount * kChunkBytes >> shift;
    if (granule < kChunkBytes && needed > granuleCount) {
      granules = adopt<Cell>(std::malloc(needed * sizeof(Cell)));
      granuleCount = needed;
    }
  }

  void forget(uint64_t offset, uint64_t bytes) {
    const uint64_t first = offset / kChunkBytes;
    if (first < chunkCount)
      std::fill_n(
          &chunks[first],
          std::min((bytes + kChunkBytes - 1) / kChunkBytes, chunkCount - first),
          Cell());
  }

  /// The cells of `width` bytes that lie within one chunk.
  [[gnu::always_inline]] std::span<Cell> cells(uint64_t offset,
                                               unsigned width) {
    Cell &chunk = chunks[offset / kChunkBytes];
    const Stamp write = chunk.stamp(Cell::Write);
    if (write != kSplit) {
      if (width == kChunkBytes || 1U << shift == kChunkBytes)
        return {&chunk, 1};
      split(offset / kChunkBytes, write);
    }
    return {&granules[offset >> shift],
            &granules[((offset + width - 1) >> shift) + 1]};
  }

  /// The one cell of the chunk at `offset`, which a write covers whole.
  Cell &merge(uint64_t offset) { return chunks[offset / kChunkBytes]; }

private:
  void split(uint64_t index, Stamp write) {
    Cell &chunk = chunks[index];
    const unsigned count = kChunkBytes >> shift;
    for (const Cell::Entry entry : {Cell::Write, Cell::Latest, Cell::Other}) {
      const Stamp stamp = entry == Cell::Write ? write : chunk.stamp(entry);
      const uint16_t pc = chunk.pc(entry);
      for (Cell &granule : std::span(&granules[index * count], count))
        granule.set(entry, stamp, pc);
    }
    chunk.set(Cell::Write, kSplit, 0);
  }

  Buffer<Cell> chunks, granules;
  uint64_t chunkCount = 0, granuleCount = 0;
  unsigned shift = 0;
};

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_MACHINE_SHADOW_H
