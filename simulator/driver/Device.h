//===- Device.h - The state behind the driver API -------------------------===//
//
// There is one device with one context. Each call takes one lock, and checks
// its arguments at once; the work runs later. As on a GPU, a kernel's fault
// comes out of the next call that waits for the device, and then sticks.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_SIMULATOR_DRIVER_DEVICE_H
#define RADDLE_SIMULATOR_DRIVER_DEVICE_H

#include "simulator/Support.h"
#include "simulator/machine/Launch.h"
#include "simulator/machine/Memory.h"
#include "simulator/raddle_sim.h"

#include <cuda.h>

#include <cstddef>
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
  void clear() { objects.clear(); }
  size_t size() const { return objects.size(); }

private:
  std::map<T *, std::unique_ptr<T>> objects;
};

struct Device {
  static Device &get();

  /// Keeps the text of `fault`, and writes it to stderr.
  void report(const Fault &fault);
  /// Counts a wait for the device.
  CUresult synchronize();
  uint64_t totalBytes() const;
  uint64_t freeBytes() const;
  Allocation &allocate(Allocation::Kind kind, uint64_t size);

  std::recursive_mutex mutex;
  bool initialized = false, isDryRun = false;
  std::optional<Arch> arch;
  uint64_t driverVersion = CUDA_VERSION;
  /// In place of the GPU's own, unless 0.
  uint64_t memoryBytes = 0;
  Settings settings;
  Memory memory;
  /// So far, which vary the seed from one to the next.
  uint64_t allocations = 0, launches = 0;

  /// The counters that are not made from `tally`.
  RaddleSimCounters counters{};
  Tally tally;
  uint64_t driverCalls = 0, driverNanoseconds = 0;
  uint64_t bytesAtReset = 0;

  /// Calls that the driver makes of itself are not counted, and never failed.
  bool isInCall = false;
  /// The call that brings `driverCalls` to this number returns `failure`.
  uint64_t failingCall = 0;
  CUresult failure = CUDA_ERROR_UNKNOWN;

  CUresult kernelFault = CUDA_SUCCESS;
  std::string lastFault;
};

/// Each refuses one that does not exist.
void checkContext(CUcontext context);
void checkStream(CUstream stream);

/// Each fills in the objects of its file.
void countAllocations(RaddleSimObjects &objects);
void countModules(RaddleSimObjects &objects);
void countStreams(RaddleSimObjects &objects);
void countGraphs(RaddleSimObjects &objects);

/// Each destroys them, for a reset of the context.
void destroyAllocations(Device &device);
void destroyModules();
void destroyStreams();
void destroyGraphs();

/// Each includes those before it. `Context` is one in which no kernel has
/// faulted, and `AnyContext` need not be.
enum class Needs : uint8_t { Nothing, Init, AnyContext, Context };

/// Runs the body of a driver function, and turns a Fault into its result.
CUresult guarded(Needs needs, const std::function<CUresult(Device &)> &body);

/// The same for a body that needs a context, and fails only by a Fault.
CUresult inContext(const std::function<void(Device &)> &body);

/// The same for one that gives something back. It works after a kernel's fault,
/// so that a process can go on from raddleSimClearFault.
CUresult inAnyContext(const std::function<void(Device &)> &body);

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
