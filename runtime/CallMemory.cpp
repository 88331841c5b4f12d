//===- CallMemory.cpp - The buffers that one call holds -------------------===//

#include "runtime/CallMemory.h"

#include "runtime/Abi.h"

#include <algorithm>

using namespace raddle::runtime;

std::vector<CUdeviceptr> CallMemory::finish() {
  for (const Buffer &buffer : live)
    if (!buffer.givenAway)
      release(buffer.address, buffer.bytes);
  std::vector<CUdeviceptr> kept;
  for (auto [bytes, address] : retired)
    kept.push_back(address);
  return kept;
}

Error CallMemory::allocate(uint64_t bytes, CUdeviceptr &address,
                           uint64_t &waits) {
  if (allocator) {
    address = toAddress(allocator->allocate(
        allocator->user, std::max<uint64_t>(bytes, 1), stream.handle));
    if (!address)
      return makeError(RADDLE_ERROR_OUT_OF_MEMORY,
                       "the caller's allocator has no ", bytes, " bytes");
    if (address % abi::kAlignment) {
      release(address, bytes);
      return invalidArgument("the caller's allocator must align to ",
                             abi::kAlignment, " bytes");
    }
  } else if (auto block = retired.extract(bytes)) {
    address = block.mapped();
  } else if (Error error = pool.allocate(bytes, stream, address, waits)) {
    return error;
  }
  liveBytes += bytes;
  live.push_back({address, bytes, liveBytes, false});
  return {};
}

CallMemory::Buffer *CallMemory::find(CUdeviceptr address) {
  auto found =
      std::ranges::find(live.rbegin(), live.rend(), address, &Buffer::address);
  return found == live.rend() ? nullptr : &*found;
}

void CallMemory::release(CUdeviceptr address, uint64_t bytes) {
  if (allocator)
    allocator->free(allocator->user, toPointer(address), stream.handle);
  else if (stream.isCaptured())
    retired.emplace(bytes, address);
  else
    pool.free(address, stream);
}

void CallMemory::free(CUdeviceptr address) {
  Buffer *buffer = find(address);
  if (!buffer)
    return;
  uint64_t &peakBefore =
      buffer == live.data() ? earlyPeakBytes : buffer[-1].peakBytes;
  peakBefore = std::max(peakBefore, buffer->peakBytes);
  liveBytes -= buffer->bytes;
  release(address, buffer->bytes);
  live.erase(live.begin() + (buffer - live.data()));
}

bool CallMemory::giveAway(CUdeviceptr address) {
  Buffer *buffer = find(address);
  if (buffer)
    buffer->givenAway = true;
  return buffer;
}

uint64_t CallMemory::getPeakTemporaryBytes() const {
  uint64_t peak = earlyPeakBytes, resultBytes = 0;
  for (const Buffer &buffer : live) {
    if (buffer.givenAway)
      resultBytes += buffer.bytes;
    peak = std::max(peak, buffer.peakBytes - resultBytes);
  }
  return peak;
}
