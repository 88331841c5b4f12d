//===- Pool.h - Device memory, reused in stream order -----------*- C++ -*-===//
//
// A freed block may still be in use by queued work, so it is handed out again
// only on the stream that freed it, where the new work is ordered after the
// old. Blocks come from the driver at their exact size, which keeps the bounds
// checks of the simulator and of compute-sanitizer sharp.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_RUNTIME_POOL_H
#define RADDLE_RUNTIME_POOL_H

#include "runtime/Driver.h"

#include <map>
#include <mutex>
#include <unordered_map>

namespace raddle::runtime {

/// A stream and its identity. The driver reuses handles, and the handle of the
/// per-thread stream means another stream in each thread.
struct Stream {
  CUstream handle = nullptr;
  uint64_t id = 0;

  /// The identity of every stream that is being captured.
  static constexpr uint64_t kCaptured = UINT64_MAX;
  bool isCaptured() const { return id == kCaptured; }
};

/// Every method needs the device's context to be current.
class Pool {
public:
  explicit Pool(const Driver &driver) : driver(driver) {}

  /// Adds to `waits` if it had to wait for the device to make room.
  Error allocate(uint64_t bytes, Stream stream, CUdeviceptr &address,
                 uint64_t &waits);

  /// Returns false if `address` is not a block in use.
  bool free(CUdeviceptr address, Stream stream);

  /// Returns a block in use to the driver. No work may be using it.
  void discard(CUdeviceptr address);

  /// Allocates from the driver, and gives up the idle blocks if that makes
  /// room. The pool keeps no record of the memory.
  Error obtain(uint64_t bytes, Stream stream, CUdeviceptr &address,
               uint64_t &waits);

  /// Returns every block to the driver. The device must be idle.
  void clear();

private:
  bool reuse(uint64_t bytes, Stream stream, CUdeviceptr &address);
  bool holdsTooMuch();
  void markUsed(CUdeviceptr address, uint64_t bytes);

  /// Returns the idle blocks to the driver.
  Error trim(uint64_t &waits);

  const Driver &driver;
  std::mutex mutex;
  std::unordered_map<CUdeviceptr, uint64_t> used;
  /// By stream and size.
  std::multimap<std::pair<uint64_t, uint64_t>, CUdeviceptr> idle;
  uint64_t usedBytes = 0;
  uint64_t peakBytes = 0;
  uint64_t idleBytes = 0;
  size_t peakBlocks = 0;
};

} // namespace raddle::runtime

#endif // RADDLE_RUNTIME_POOL_H
