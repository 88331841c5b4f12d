//===- Shadow.h - The latest accesses to a stretch of memory --------------===//
//
// A Cell remembers the last write and two reads of the bytes that it covers.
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
#include <cstring>
#include <memory>
#include <new>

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
  enum Entry : uint8_t { Write, LastRead, OtherRead };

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
      std::fill_n(&chunks[first],
                  std::min(bytes / kChunkBytes + 1, chunkCount - first),
                  Cell());
  }

  /// Calls `visit` on the cells of `width` bytes that lie within one chunk.
  /// `overwrites` tells that it leaves them all alike.
  template <typename Visit>
  void visit(uint64_t offset, unsigned width, bool overwrites, Visit visit) {
    Cell &chunk = chunks[offset / kChunkBytes];
    const Stamp write = chunk.stamp(Cell::Write);
    if (write != kSplit) {
      if (width == kChunkBytes || 1U << shift == kChunkBytes)
        return visit(chunk);
      split(offset / kChunkBytes, write);
    }
    const uint64_t last = (offset + width - 1) >> shift;
    for (uint64_t index = offset >> shift; index <= last; ++index)
      visit(granules[index]);
    if (overwrites && width == kChunkBytes)
      copy(granules[last], granules[last].stamp(Cell::Write), chunk);
  }

private:
  /// In place of a chunk's write, says that its granules hold the record.
  static constexpr Stamp kSplit = ~Stamp{0};

  static void copy(Cell &from, Stamp write, Cell &to) {
    for (const Cell::Entry read : {Cell::LastRead, Cell::OtherRead})
      to.set(read, from.stamp(read), from.pc(read));
    to.set(Cell::Write, write, from.pc(Cell::Write));
  }

  void split(uint64_t chunk, Stamp write) {
    const unsigned count = kChunkBytes >> shift;
    for (unsigned index = 0; index < count; ++index)
      copy(chunks[chunk], write, granules[chunk * count + index]);
    chunks[chunk].set(Cell::Write, kSplit, 0);
  }

  Buffer<Cell> chunks, granules;
  uint64_t chunkCount = 0, granuleCount = 0;
  unsigned shift = 0;
};

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_MACHINE_SHADOW_H
