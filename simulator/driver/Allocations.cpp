//===- Allocations.cpp - Memory, copies and memsets -----------------------===//

#include "simulator/Support.h"
#include "simulator/driver/Device.h"
#include "simulator/driver/Streams.h"
#include "simulator/machine/Memory.h"

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <map>
#include <ranges>
#include <utility>
#include <vector>

using namespace raddle::sim;

using Kind = Allocation::Kind;

static uint64_t addressOf(const void *host) {
  return reinterpret_cast<uint64_t>(host);
}

/// What the driver's users have allocated, by address.
static auto &held = *new std::map<uint64_t, Kind>;

void raddle::sim::countAllocations(RaddleSimObjects &objects) {
  objects.hostAllocations =
      std::ranges::count(std::views::values(held), Kind::Host);
  objects.deviceAllocations = held.size() - objects.hostAllocations;
}

void raddle::sim::destroyAllocations(Device &device) {
  for (const auto &[address, kind] : std::exchange(held, {}))
    device.memory.release(*device.memory.find(address));
}

/// A full device is no misuse, so it is not reported.
static CUresult allocate(Device &device, Kind kind, size_t bytes,
                         CUdeviceptr &address) {
  if (kind == Kind::Device && bytes > device.freeBytes())
    return CUDA_ERROR_OUT_OF_MEMORY;
  address = bytes ? device.allocate(kind, bytes).base : 0;
  if (address)
    held[address] = kind;
  return CUDA_SUCCESS;
}

static void release(Device &device, uint64_t address, Kind kind) {
  const auto found = held.find(address);
  if (found == held.end() || found->second != kind)
    throw Fault(CUDA_ERROR_INVALID_VALUE, "cannot free ",
                device.memory.locate(address));
  held.erase(found);
  device.memory.release(*device.memory.find(address));
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  return guarded(Needs::Context, [&](Device &device) {
    require(bytes, "cannot allocate 0 bytes");
    refuseUnsafeCall("cuMemAlloc");
    return allocate(device, Kind::Device, bytes, output(address));
  });
}

/// As on a GPU, this waits for all that is queued.
CUresult cuMemFree(CUdeviceptr address) {
  return inAnyContext([&](Device &device) {
    refuseUnsafeCall("cuMemFree");
    finishAll(device);
    if (address)
      release(device, address, Kind::Device);
  });
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
  return guarded(Needs::Context, [&](Device &device) {
    refuseCapture(stream, "an allocation, in the simulator,");
    return allocate(device, Kind::Device, bytes, output(address));
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return inContext([&](Device &device) {
    refuseCapture(stream, "freeing, in the simulator,");
    if (address)
      enqueue(device, stream, {[address](Device &device) {
                release(device, address, Kind::Device);
              }});
  });
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  return inContext([&](Device &device) {
    output(total) = device.totalBytes();
    output(free) = device.freeBytes();
  });
}

CUresult cuMemHostAlloc(void **host, size_t bytes, unsigned flags) {
  return inContext([&](Device &device) {
    require(!(flags & ~(CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP |
                        CU_MEMHOSTALLOC_WRITECOMBINED)),
            "cuMemHostAlloc has no flags ", flags);
    refuseUnsafeCall("cuMemHostAlloc");
    void *&result = output(host);
    CUdeviceptr address = 0;
    allocate(device, Kind::Host, bytes, address);
    result = reinterpret_cast<void *>(address);
  });
}

CUresult cuMemAllocHost(void **host, size_t bytes) {
  return cuMemHostAlloc(host, bytes, 0);
}

CUresult cuMemFreeHost(void *host) {
  return inAnyContext([&](Device &device) {
    refuseUnsafeCall("cuMemFreeHost");
    finishAll(device);
    if (host)
      release(device, addressOf(host), Kind::Host);
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *host,
                                   unsigned flags) {
  return inContext([&](Device &device) {
    require(flags == 0, "cuMemHostGetDevicePointer takes no flags");
    const Allocation *allocation = device.memory.find(addressOf(host));
    require(allocation && allocation->kind == Kind::Host, "the memory at ",
            host, " is not mapped");
    output(address) = addressOf(host);
  });
}

namespace {
/// One end of a copy.
struct Span {
  std::byte *data;
  bool onDevice;
};
} // namespace

/// Checks a range of device addresses.
static Span deviceSpan(Device &device, uint64_t address, size_t bytes) {
  Allocation *allocation = device.memory.find(address);
  require(allocation && bytes <= allocation->base + allocation->size - address,
          "out of bounds: a copy or memset of ", bytes, " bytes at ",
          device.memory.locate(address));
  return {allocation->data + (address - allocation->base),
          allocation->kind != Kind::Host};
}

/// The same, for work that runs: it adds the range to the footprint.
static Span touch(Device &device, uint64_t address, size_t bytes) {
  const Span span = deviceSpan(device, address, bytes);
  if (span.onDevice)
    device.tally.sectors +=
        ceilDiv(address + bytes, kSectorBytes) - address / kSectorBytes;
  return span;
}

static Span hostSpan(Device &device, const void *host) {
  const Allocation *allocation = device.memory.find(addressOf(host));
  require(host && (!allocation || allocation->kind == Kind::Host), host,
          " is no host address");
  return {static_cast<std::byte *>(const_cast<void *>(host)), false};
}

static void copy(Device &device, Span to, Span from, size_t bytes) {
  std::memcpy(to.data, from.data, bytes);
  if (to.onDevice && from.onDevice)
    device.counters.copyBytes += bytes;
  else if (to.onDevice || from.onDevice)
    device.counters.transferBytes += bytes;
}

Work raddle::sim::makeCopy(Device &device, CUdeviceptr to, CUdeviceptr from,
                           size_t bytes) {
  deviceSpan(device, to, bytes);
  deviceSpan(device, from, bytes);
  require(to + bytes <= from || from + bytes <= to,
          "the two ends of a copy overlap");
  return {[=](Device &device) {
            copy(device, touch(device, to, bytes), touch(device, from, bytes),
                 bytes);
          },
          CU_GRAPH_NODE_TYPE_MEMCPY};
}

Work raddle::sim::makeMemset(Device &device, CUdeviceptr to, uint32_t value,
                             unsigned elementBytes, size_t count) {
  require(to % elementBytes == 0 && count <= SIZE_MAX / elementBytes,
          "a memset is misaligned, or too long");
  deviceSpan(device, to, count * elementBytes);
  return {[=](Device &device) {
            size_t bytes = count * elementBytes;
            std::byte *data = touch(device, to, bytes).data;
            std::memcpy(data, &value, std::min<size_t>(elementBytes, bytes));
            for (size_t done = elementBytes; done < bytes; done *= 2)
              std::memcpy(data + done, data, std::min(done, bytes - done));
          },
          CU_GRAPH_NODE_TYPE_MEMSET};
}

/// Queues what `make` returns, unless there is nothing to do.
template <typename Make>
static CUresult submit(CUstream stream, size_t count, Make make) {
  return inContext([&](Device &device) {
    checkStream(stream);
    if (count)
      enqueue(device, stream, make(device));
  });
}

static CUresult thenWait(CUresult result, CUstream stream = nullptr) {
  return result == CUDA_SUCCESS ? cuStreamSynchronize(stream) : result;
}

/// Pageable memory is read at once, and pinned memory when the copy runs.
CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes,
                           CUstream stream) {
  return submit(stream, bytes, [&](Device &device) -> Work {
    const std::byte *data = hostSpan(device, from).data;
    if (device.memory.find(addressOf(from)))
      return makeCopy(device, to, addressOf(from), bytes);
    deviceSpan(device, to, bytes);
    return {[=, staged = std::vector(data, data + bytes)](Device &device) {
              copy(device, touch(device, to, bytes),
                   hostSpan(device, staged.data()), bytes);
            },
            CU_GRAPH_NODE_TYPE_MEMCPY};
  });
}

/// Says whether `to` is pinned.
static CUresult copyToHost(void *to, CUdeviceptr from, size_t bytes,
                           CUstream stream, bool &isPinned) {
  return submit(stream, bytes, [&](Device &device) -> Work {
    const Span target = hostSpan(device, to);
    isPinned = device.memory.find(addressOf(to));
    if (isPinned)
      return makeCopy(device, addressOf(to), from, bytes);
    deviceSpan(device, from, bytes);
    return {[=](Device &device) {
              copy(device, target, touch(device, from, bytes), bytes);
            },
            CU_GRAPH_NODE_TYPE_MEMCPY};
  });
}

/// A copy into pageable memory blocks.
CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes,
                           CUstream stream) {
  return guarded(Needs::Context, [&](Device &) {
    bool isPinned = true;
    const CUresult result = copyToHost(to, from, bytes, stream, isPinned);
    return isPinned ? result : thenWait(result, stream);
  });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                           CUstream stream) {
  return submit(stream, bytes, [&](Device &device) {
    return makeCopy(device, to, from, bytes);
  });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
  return guarded(Needs::Context, [&](Device &) {
    return thenWait(cuMemcpyHtoDAsync(to, from, bytes, nullptr));
  });
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
  return guarded(Needs::Context, [&](Device &) {
    bool isPinned = false;
    return thenWait(copyToHost(to, from, bytes, nullptr, isPinned));
  });
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return cuMemcpyDtoDAsync(to, from, bytes, nullptr);
}

template <typename T>
static CUresult fill(CUdeviceptr to, T value, size_t count, CUstream stream) {
  return submit(stream, count, [&](Device &device) {
    return makeMemset(device, to, value, sizeof(T), count);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t count,
                         CUstream stream) {
  return fill(to, value, count, stream);
}

CUresult cuMemsetD16Async(CUdeviceptr to, unsigned short value, size_t count,
                          CUstream stream) {
  return fill(to, value, count, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr to, unsigned value, size_t count,
                          CUstream stream) {
  return fill(to, value, count, stream);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t count) {
  return fill(to, value, count, nullptr);
}

CUresult cuMemsetD16(CUdeviceptr to, unsigned short value, size_t count) {
  return fill(to, value, count, nullptr);
}

CUresult cuMemsetD32(CUdeviceptr to, unsigned value, size_t count) {
  return fill(to, value, count, nullptr);
}
