//===- Pool.cpp - Device memory, reused in stream order -------------------===//

#include "runtime/Pool.h"

#include <algorithm>

using namespace raddle::runtime;

Error Pool::allocate(uint64_t bytes, Stream stream, CUdeviceptr &address,
                     uint64_t &waits) {
  // An empty buffer still has an address of its own.
  bytes = std::max<uint64_t>(bytes, 1);
  if (reuse(bytes, stream, address))
    return {};

  // Making room takes a wait, which would end a capture.
  if (!stream.isCaptured() && holdsTooMuch())
    if (Error error = trim(waits))
      return error;
  if (Error error = obtain(bytes, stream, address, waits))
    return error;

  std::scoped_lock lock(mutex);
  markUsed(address, bytes);
  return {};
}

Error Pool::obtain(uint64_t bytes, Stream stream, CUdeviceptr &address,
                   uint64_t &waits) {
  RelaxedCapture relaxed(driver);
  Result result = driver.cuMemAlloc(&address, bytes);
  if (result == CUDA_ERROR_OUT_OF_MEMORY && !stream.isCaptured()) {
    if (Error error = trim(waits))
      return error;
    result = driver.cuMemAlloc(&address, bytes);
  }
  return driver.check(result, "allocate ", bytes, " bytes");
}

bool Pool::reuse(uint64_t bytes, Stream stream, CUdeviceptr &address) {
  std::scoped_lock lock(mutex);
  auto best = idle.lower_bound({stream.id, bytes});
  if (best == idle.end())
    return false;
  auto [owner, size] = best->first;
  if (owner != stream.id || size - bytes > bytes / 2)
    return false;
  address = best->second;
  idle.erase(best);
  idleBytes -= size;
  markUsed(address, size);
  return true;
}

/// Sizes that never repeat, or streams that are gone, would otherwise pile up
/// until other users of the GPU run out. A small block costs the driver far
/// more than its bytes, so their number counts too.
bool Pool::holdsTooMuch() {
  constexpr uint64_t kSlackBytes = 256 << 20;
  constexpr size_t kSlackBlocks = 1 << 14;
  std::scoped_lock lock(mutex);
  return idleBytes > 4 * peakBytes + kSlackBytes ||
         idle.size() > 4 * peakBlocks + kSlackBlocks;
}

void Pool::markUsed(CUdeviceptr address, uint64_t bytes) {
  used.emplace(address, bytes);
  usedBytes += bytes;
  peakBytes = std::max(peakBytes, usedBytes);
  peakBlocks = std::max(peakBlocks, used.size());
}

bool Pool::free(CUdeviceptr address, Stream stream) {
  std::scoped_lock lock(mutex);
  auto block = used.extract(address);
  if (!block)
    return false;
  idle.emplace(std::pair(stream.id, block.mapped()), address);
  usedBytes -= block.mapped();
  idleBytes += block.mapped();
  return true;
}

void Pool::discard(CUdeviceptr address) {
  {
    std::scoped_lock lock(mutex);
    auto block = used.extract(address);
    if (!block)
      return;
    usedBytes -= block.mapped();
  }
  driver.cuMemFree(address);
}

Error Pool::trim(uint64_t &waits) {
  // The lock keeps out blocks that the wait would not cover.
  std::scoped_lock lock(mutex);
  if (idle.empty())
    return {};
  ++waits;
  if (Error error =
          driver.check(driver.cuCtxSynchronize(), "wait for the device"))
    return error;
  for (; !idle.empty(); idle.erase(idle.begin())) {
    auto [key, address] = *idle.begin();
    if (Error error =
            driver.check(driver.cuMemFree(address), "give back idle memory"))
      return error;
    idleBytes -= key.second;
  }
  return {};
}

void Pool::clear() {
  for (auto [key, address] : idle)
    driver.cuMemFree(address);
  for (auto [address, bytes] : used)
    driver.cuMemFree(address);
  idle.clear();
  used.clear();
  usedBytes = idleBytes = 0;
}
