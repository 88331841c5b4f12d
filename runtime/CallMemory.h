//===- CallMemory.h - The buffers that one call holds -----------*- C++ -*-===//

#ifndef RADDLE_RUNTIME_CALLMEMORY_H
#define RADDLE_RUNTIME_CALLMEMORY_H

#include "runtime/Pool.h"

#include <vector>

namespace raddle::runtime {

/// Frees whatever is left at the end of the call, and measures the peak of the
/// temporaries.
///
/// Which buffers are results is known only at the end. So each live buffer
/// remembers the peak since it was allocated, up to the next live one's
/// allocation. Results are never freed, so those that were live during such a
/// stretch are exactly the ones at or before it in the list.
class CallMemory {
public:
  CallMemory(Pool &pool, const RaddleAllocator *allocator, Stream stream)
      : pool(pool), allocator(allocator), stream(stream) {}

  /// Frees what has not been given away. Returns the blocks of the pool that a
  /// captured graph goes on using instead.
  std::vector<CUdeviceptr> finish();

  Error allocate(uint64_t bytes, CUdeviceptr &address, uint64_t &waits);

  /// Ignores memory that belongs to the caller.
  void free(CUdeviceptr address);

  /// Passes a buffer to the caller. Returns false if it was the caller's.
  bool giveAway(CUdeviceptr address);

  /// The most bytes that were live at once, without those given away.
  uint64_t getPeakTemporaryBytes() const;

private:
  struct Buffer {
    CUdeviceptr address;
    uint64_t bytes;
    uint64_t peakBytes;
    bool givenAway;
  };

  Buffer *find(CUdeviceptr address);
  void release(CUdeviceptr address, uint64_t bytes);

  Pool &pool;
  const RaddleAllocator *allocator;
  Stream stream;
  /// In the order of allocation.
  std::vector<Buffer> live;
  /// During a capture, freed blocks by their size. Only this call reuses them.
  std::multimap<uint64_t, CUdeviceptr> retired;
  uint64_t liveBytes = 0;
  /// The peak before the first live buffer was allocated.
  uint64_t earlyPeakBytes = 0;
};

} // namespace raddle::runtime

#endif // RADDLE_RUNTIME_CALLMEMORY_H
