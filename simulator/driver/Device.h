//===- Device.h - The state behind the driver API -------------------------===//
//
// There is one device with one context. Each call takes one lock, and checks
// its arguments at once; the work runs later. As on a GPU, a kernel's fault
// comes out of the next call that waits for the device.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_SIMULATOR_DRIVER_DEVICE_H
#define RADDLE_SIMULATOR_DRIVER_DEVICE_H

#include "simulator/Support.h"
#include "simulator/machine/Launch.h"
#include "simulator/machine/Memory.h"
#include "simulator/raddle_sim.h"

#include <cuda.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace raddle::sim {

/// A GPU that the simulator can pose as.
struct Arch {
  std::string_view name, product;
  int version; ///< 86 for compute capability 8.6.
  unsigned multiprocessors, threadsPerMultiprocessor, blocksPerMultiprocessor;
  unsigned sharedPerMultiprocessor, l2Bytes;
  uint64_t memoryBytes;

  unsigned maxSharedPerBlock() const {
    return sharedPerMultiprocessor - kSharedBase;
  }
};

constexpr unsigned kMaxThreadsPerBlock = 1024;
constexpr unsigned kSharedWithoutOptIn = 48 << 10;
constexpr Dim3 kMaxBlock{1024, 1024, 64}, kMaxGrid{0x7fffffff, 65535, 65535};

/// The live objects of one kind of handle, so that a stale one is refused.
template <typename T>
class Handles {
public:
  T *add(std::unique_ptr<T> object) {
    T *handle = object.get();
    objects[handle] = std::move(object);
    return handle;
  }
  T &operator[](T *handle) {
    if (!objects.contains(handle))
      throw Fault(CUDA_ERROR_INVALID_HANDLE,
                  "a handle is not, or no longer, valid");
    return *handle;
  }
  void remove(T *handle) { objects.erase(&(*this)[handle]); }

private:
  std::map<T *, std::unique_ptr<T>> objects;
};

struct Device {
  static Device &get();

  /// Keeps the text of `fault`, and writes it to stderr.
  void report(const Fault &fault);
  /// Counts a wait for the device.
  CUresult synchronize();
  Allocation &allocate(Allocation::Kind kind, uint64_t size);

  std::recursive_mutex mutex;
  bool initialized = false, isDryRun = false;
  std::optional<Arch> arch;
  uint64_t driverVersion = CUDA_VERSION;
  Settings settings;
  Memory memory;
  /// So far, which vary the seed from one to the next.
  uint64_t allocations = 0, launches = 0;

  /// The counters that are not made from `tally`.
  RaddleSimCounters counters{};
  Tally tally;
  uint64_t driverCalls = 0, driverNanoseconds = 0;
  uint64_t bytesAtReset = 0;

  CUresult kernelFault = CUDA_SUCCESS;
  std::string lastFault;
};

/// Refuses a stream that does not exist.
void checkStream(CUstream stream);

enum class Needs : uint8_t { Nothing, Init, Context };

/// Runs the body of a driver function, and turns a Fault into its result.
CUresult guarded(Needs needs, const std::function<CUresult(Device &)> &body);

/// The same for a body that needs a context, and fails only by a Fault.
inline CUresult inContext(const std::function<void(Device &)> &body) {
  return guarded(Needs::Context, [&](Device &device) {
    body(device);
    return CUDA_SUCCESS;
  });
}

/// Refuses an argument, unless `holds`.
template <typename... Parts>
void require(bool holds, const Parts &...parts) {
  if (!holds)
    throw Fault(CUDA_ERROR_INVALID_VALUE, parts...);
}

/// Where an output parameter points.
template <typename T>
T &output(T *pointer) {
  require(pointer, "a pointer for a result is null");
  return *pointer;
}

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_DRIVER_DEVICE_H
