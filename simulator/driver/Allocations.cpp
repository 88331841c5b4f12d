//===- Allocations.cpp - Memory, copies and memsets -----------------------===//

#include "simulator/Support.h"
#include "simulator/driver/Device.h"
#include "simulator/machine/Memory.h"

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>

using namespace raddle::sim;

using Kind = Allocation::Kind;

static uint64_t addressOf(const void *host) {
  return reinterpret_cast<uint64_t>(host);
}

static void release(Device &device, uint64_t address, Kind kind) {
  const Allocation *allocation = device.memory.find(address);
  require(allocation && allocation->base == address && allocation->kind == kind,
          "cannot free ", device.memory.locate(address));
  device.memory.release(*allocation);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  return inContext([&](Device &device) {
    require(bytes, "cannot allocate 0 bytes");
    output(address) = device.allocate(Kind::Device, bytes).base;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return inContext([&](Device &device) {
    if (address)
      release(device, address, Kind::Device);
  });
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream) {
  return inContext([&](Device &device) {
    checkStream(stream);
    output(address) = bytes ? device.allocate(Kind::Device, bytes).base : 0;
  });
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream) {
  return inContext([&](Device &device) {
    checkStream(stream);
    if (address)
      release(device, address, Kind::Device);
  });
}

CUresult cuMemGetInfo(size_t *free, size_t *total) {
  return inContext([&](Device &device) {
    output(total) = device.arch->memoryBytes;
    output(free) = *total - std::min(*total, device.memory.deviceBytes());
  });
}

CUresult cuMemHostAlloc(void **host, size_t bytes, unsigned) {
  return inContext([&](Device &device) {
    output(host) = bytes ? device.allocate(Kind::Host, bytes).data : nullptr;
  });
}

CUresult cuMemAllocHost(void **host, size_t bytes) {
  return cuMemHostAlloc(host, bytes, 0);
}

CUresult cuMemFreeHost(void *host) {
  return inContext([&](Device &device) {
    if (host)
      release(device, addressOf(host), Kind::Host);
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *host, unsigned) {
  return inContext([&](Device &device) {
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

/// Checks a range of device addresses, and adds it to the footprint.
static Span deviceSpan(Device &device, uint64_t address, size_t bytes) {
  Allocation *allocation = device.memory.find(address);
  require(allocation && bytes <= allocation->base + allocation->size - address,
          "out of bounds: a copy or memset of ", bytes, " bytes at ",
          device.memory.locate(address));
  const bool onDevice = allocation->kind != Kind::Host;
  if (onDevice)
    device.tally.sectors +=
        ceilDiv(address + bytes, kSectorBytes) - address / kSectorBytes;
  return {allocation->data + (address - allocation->base), onDevice};
}

static Span hostSpan(Device &device, const void *host) {
  const Allocation *allocation = device.memory.find(addressOf(host));
  require(host && (!allocation || allocation->kind == Kind::Host), host,
          " is no host address");
  return {static_cast<std::byte *>(const_cast<void *>(host)), false};
}

static void copy(Device &device, Span to, Span from, size_t bytes) {
  require(to.data + bytes <= from.data || from.data + bytes <= to.data,
          "the two ends of a copy overlap");
  std::memcpy(to.data, from.data, bytes);
  if (to.onDevice && from.onDevice)
    device.counters.copyBytes += bytes;
  else if (to.onDevice || from.onDevice)
    device.counters.transferBytes += bytes;
}

static CUresult enqueue(CUstream stream, size_t bytes,
                        const std::function<void(Device &)> &work) {
  return inContext([&](Device &device) {
    checkStream(stream);
    if (bytes)
      work(device);
  });
}

static CUresult thenWait(CUresult result) {
  return result == CUDA_SUCCESS ? cuCtxSynchronize() : result;
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t bytes,
                           CUstream stream) {
  return enqueue(stream, bytes, [&](Device &device) {
    copy(device, deviceSpan(device, to, bytes), hostSpan(device, from), bytes);
  });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t bytes,
                           CUstream stream) {
  bool blocks = false; // A copy into pageable memory does.
  const CUresult result = enqueue(stream, bytes, [&](Device &device) {
    copy(device, hostSpan(device, to), deviceSpan(device, from, bytes), bytes);
    blocks = !device.memory.find(addressOf(to));
  });
  return blocks ? thenWait(result) : result;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes,
                           CUstream stream) {
  return enqueue(stream, bytes, [&](Device &device) {
    copy(device, deviceSpan(device, to, bytes), deviceSpan(device, from, bytes),
         bytes);
  });
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
  return thenWait(cuMemcpyHtoDAsync(to, from, bytes, nullptr));
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
  return thenWait(enqueue(nullptr, bytes, [&](Device &device) {
    copy(device, hostSpan(device, to), deviceSpan(device, from, bytes), bytes);
  }));
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  return cuMemcpyDtoDAsync(to, from, bytes, nullptr);
}

template <typename T>
static CUresult fill(CUdeviceptr to, T value, size_t count, CUstream stream) {
  return enqueue(stream, count, [&](Device &device) {
    require(to % sizeof(T) == 0 && count <= SIZE_MAX / sizeof(T),
            "a memset is misaligned, or too long");
    const Span span = deviceSpan(device, to, count * sizeof(T));
    std::fill_n(reinterpret_cast<T *>(span.data), count, value);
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
