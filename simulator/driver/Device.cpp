//===- Device.cpp - The device, its context and the control API -----------===//

#include "simulator/driver/Device.h"

#include "simulator/Support.h"
#include "simulator/driver/Streams.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Launch.h"
#include "simulator/machine/Memory.h"
#include "simulator/raddle_sim.h"

#include <cuda.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <mutex>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

using namespace raddle::sim;

struct CUctx_st {
  unsigned references = 0;
};

static CUctx_st primaryContext;
static thread_local std::vector<CUcontext> contextStack;

constexpr uint64_t kGiB = 1 << 30;
constexpr std::array<Arch, 3> kArchs{{
    {"sm_80", "A100", 80, 108, 2048, 32, 164 << 10, 40 << 20, 80 * kGiB},
    {"sm_86", "RTX 3090", 86, 82, 1536, 16, 100 << 10, 6 << 20, 24 * kGiB},
    {"sm_90", "H100", 90, 132, 2048, 32, 228 << 10, 50 << 20, 80 * kGiB},
}};

static const Arch *archNamed(std::string_view name) {
  const auto *found = std::ranges::find(kArchs, name, &Arch::name);
  return found == kArchs.end() ? nullptr : found;
}

static uint64_t numberFromEnvironment(const char *name, uint64_t otherwise) {
  const char *value = std::getenv(name);
  if (!value)
    return otherwise;
  const std::string_view text = value;
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  require(error == std::errc() && end == text.end(), name, " is '", text,
          "', but must be a number");
  return number;
}

static void poseAs(Device &device, Arch arch) {
  const uint64_t count =
      numberFromEnvironment("RADDLE_SIM_MULTIPROCESSORS", arch.multiprocessors);
  require(count >= 1 && count <= 1024,
          "RADDLE_SIM_MULTIPROCESSORS must be from 1 to 1024");
  arch.multiprocessors = count;
  device.arch = arch;
}

static void readEnvironment(Device &device) {
  device.settings.seed = numberFromEnvironment("RADDLE_SIM_SEED", 0);
  device.settings.checks = numberFromEnvironment("RADDLE_SIM_CHECKS", 1);
  device.driverVersion =
      numberFromEnvironment("RADDLE_SIM_DRIVER", CUDA_VERSION);
  device.memoryBytes = numberFromEnvironment("RADDLE_SIM_MEMORY", 0);
  device.failingCall = numberFromEnvironment("RADDLE_SIM_FAIL_CALL", 0);
  const char *name = std::getenv("RADDLE_SIM_ARCH");
  const Arch *arch = archNamed(name ? name : "sm_90");
  require(arch, "RADDLE_SIM_ARCH is '", name,
          "', but must be sm_80, sm_86 or sm_90");
  poseAs(device, *arch);
}

Device &Device::get() {
  // Never destroyed: other libraries free memory from their destructors.
  static Device &device = *new Device;
  return device;
}

void Device::report(const Fault &fault) {
  lastFault = fault.what();
  std::fprintf(stderr, "raddle-sim: %s\n", fault.what());
}

CUresult Device::synchronize() {
  ++counters.hostSyncs;
  return kernelFault;
}

uint64_t Device::totalBytes() const {
  return memoryBytes ? memoryBytes : arch->memoryBytes;
}

uint64_t Device::freeBytes() const {
  return totalBytes() - std::min(memory.deviceBytes(), totalBytes());
}

Allocation &Device::allocate(Allocation::Kind kind, uint64_t size) {
  // The host is taken to have as much memory as the GPU.
  if (size > (kind == Allocation::Kind::Host ? arch->memoryBytes : freeBytes()))
    throw Fault(CUDA_ERROR_OUT_OF_MEMORY, "no room for ", size, " bytes");
  Allocation &allocation =
      memory.allocate(kind, size, Random(settings.seed).next() + ++allocations);
  if (memory.deviceBytes() > bytesAtReset)
    counters.peakBytes =
        std::max(counters.peakBytes, memory.deviceBytes() - bytesAtReset);
  return allocation;
}

static CUresult attempt(Device &device,
                        const std::function<CUresult(Device &)> &body) {
  try {
    if (!device.arch)
      readEnvironment(device);
    return body(device);
  } catch (const Fault &fault) {
    device.report(fault);
    return fault.code;
  } catch (const std::bad_alloc &) {
    device.report(Fault(CUDA_ERROR_OUT_OF_MEMORY, "the host is out of memory"));
    return CUDA_ERROR_OUT_OF_MEMORY;
  }
}

static bool isKernelFault(CUresult result) {
  return result == CUDA_ERROR_ILLEGAL_ADDRESS ||
         result == CUDA_ERROR_LAUNCH_TIMEOUT ||
         (result >= CUDA_ERROR_HARDWARE_STACK_ERROR &&
          result <= CUDA_ERROR_LAUNCH_FAILED);
}

/// Returns why a call cannot begin, or success.
static CUresult admit(Device &device, Needs needs, bool isNested) {
  if (!isNested && device.driverCalls == device.failingCall) {
    if (isKernelFault(device.failure))
      device.kernelFault = device.failure;
    return device.failure;
  }
  if (needs >= Needs::Init && !device.initialized)
    return CUDA_ERROR_NOT_INITIALIZED;
  if (needs >= Needs::AnyContext &&
      (contextStack.empty() || !primaryContext.references))
    return CUDA_ERROR_INVALID_CONTEXT;
  return needs == Needs::Context ? device.kernelFault : CUDA_SUCCESS;
}

CUresult raddle::sim::guarded(Needs needs,
                              const std::function<CUresult(Device &)> &body) {
  const auto start = std::chrono::steady_clock::now();
  Device &device = Device::get();
  const std::scoped_lock lock(device.mutex);
  const bool isNested = std::exchange(device.isInCall, true);
  device.driverCalls += !isNested;
  const CUresult result = attempt(device, [&](Device &) {
    const CUresult refusal = admit(device, needs, isNested);
    return refusal == CUDA_SUCCESS ? body(device) : refusal;
  });
  device.isInCall = isNested;
  if (!isNested)
    device.driverNanoseconds +=
        std::chrono::nanoseconds(std::chrono::steady_clock::now() - start)
            .count();
  return result;
}

static CUresult perform(Needs needs,
                        const std::function<void(Device &)> &body) {
  return guarded(needs, [&](Device &device) {
    body(device);
    return CUDA_SUCCESS;
  });
}

CUresult raddle::sim::inContext(const std::function<void(Device &)> &body) {
  return ::perform(Needs::Context, body);
}

CUresult raddle::sim::inAnyContext(const std::function<void(Device &)> &body) {
  return ::perform(Needs::AnyContext, body);
}

static CUresult onDevice(CUdevice ordinal,
                         const std::function<void(Device &)> &body) {
  return ordinal == 0 ? perform(Needs::Init, body) : CUDA_ERROR_INVALID_DEVICE;
}

//===----------------------------------------------------------------------===//
// The device
//===----------------------------------------------------------------------===//

CUresult cuInit(unsigned flags) {
  return perform(Needs::Nothing, [&](Device &device) {
    require(flags == 0, "cuInit takes no flags");
    device.initialized = true;
  });
}

CUresult cuDriverGetVersion(int *version) {
  return perform(Needs::Nothing, [&](Device &device) {
    output(version) = static_cast<int>(device.driverVersion);
  });
}

CUresult cuDeviceGetCount(int *count) {
  return perform(Needs::Init, [&](Device &) { output(count) = 1; });
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return onDevice(ordinal, [&](Device &) { output(device) = 0; });
}

CUresult cuDeviceGetName(char *name, int length, CUdevice ordinal) {
  return onDevice(ordinal, [&](Device &device) {
    require(length > 0, "there is no room for a name");
    std::snprintf(
        &output(name), length, "%s",
        concat("Raddle simulator (", device.arch->product, ')').c_str());
  });
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice ordinal) {
  return onDevice(ordinal,
                  [&](Device &device) { output(bytes) = device.totalBytes(); });
}

static unsigned attributeOf(const Arch &arch, CUdevice_attribute attribute) {
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    return arch.version / 10;
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    return arch.version % 10;
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    return arch.multiprocessors;
  case CU_DEVICE_ATTRIBUTE_WARP_SIZE:
    return kWarpSize;
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    return kMaxThreadsPerBlock;
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y:
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z:
    return kMaxBlock[attribute - CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X];
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
  case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z:
    return kMaxGrid[attribute - CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X];
  case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
    return arch.threadsPerMultiprocessor;
  case CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR:
    return arch.blocksPerMultiprocessor;
  case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK:
  case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR:
    return kRegistersPerMultiprocessor;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK:
    return kSharedWithoutOptIn;
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    return arch.maxSharedPerBlock();
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR:
    return arch.sharedPerMultiprocessor;
  case CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK:
    return kSharedBase;
  case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE:
    return arch.l2Bytes;
  case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
  case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
  case CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH:
  case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    return 1;
  case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH:
  case CU_DEVICE_ATTRIBUTE_TENSOR_MAP_ACCESS_SUPPORTED:
    return arch.version >= 90;
  default:
    throw Fault(CUDA_ERROR_NOT_SUPPORTED, "device attribute ", attribute,
                " is not simulated");
  }
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute,
                              CUdevice ordinal) {
  return onDevice(ordinal, [&](Device &device) {
    output(value) = static_cast<int>(attributeOf(*device.arch, attribute));
  });
}

//===----------------------------------------------------------------------===//
// The context
//===----------------------------------------------------------------------===//

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice ordinal) {
  return onDevice(ordinal, [&](Device &) {
    output(context) = &primaryContext;
    ++primaryContext.references;
  });
}

void raddle::sim::checkContext(CUcontext context) {
  if (context != &primaryContext || !primaryContext.references)
    throw Fault(CUDA_ERROR_INVALID_CONTEXT,
                "a context is not, or no longer, valid");
}

/// The last release resets the context.
CUresult cuDevicePrimaryCtxRelease(CUdevice ordinal) {
  return onDevice(ordinal, [](Device &device) {
    checkContext(&primaryContext);
    if (--primaryContext.references != 0)
      return;
    finishAll(device);
    destroyStreams();
    destroyGraphs();
    destroyModules();
    destroyAllocations(device);
  });
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return perform(Needs::Init, [&](Device &) {
    checkContext(context);
    contextStack.push_back(context);
  });
}

CUresult cuCtxPopCurrent(CUcontext *context) {
  return guarded(Needs::Nothing, [&](Device &) {
    if (contextStack.empty())
      return CUDA_ERROR_INVALID_CONTEXT;
    if (context)
      *context = contextStack.back();
    contextStack.pop_back();
    return CUDA_SUCCESS;
  });
}

CUresult cuCtxSetCurrent(CUcontext context) {
  return guarded(Needs::Init, [&](Device &) {
    cuCtxPopCurrent(nullptr);
    return context ? cuCtxPushCurrent(context) : CUDA_SUCCESS;
  });
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  return perform(Needs::Init, [&](Device &) {
    output(context) = contextStack.empty() ? nullptr : contextStack.back();
  });
}

CUresult cuCtxGetDevice(CUdevice *ordinal) {
  return inContext([&](Device &) { output(ordinal) = 0; });
}

//===----------------------------------------------------------------------===//
// The control API
//===----------------------------------------------------------------------===//

/// Runs `body` as no call of the driver.
static CUresult aside(const std::function<void(Device &)> &body) {
  Device &device = Device::get();
  const std::scoped_lock lock(device.mutex);
  return attempt(device, [&](Device &) {
    body(device);
    return CUDA_SUCCESS;
  });
}

/// A setting or a counter concerns all that has been queued so far.
static CUresult control(const std::function<void(Device &)> &body) {
  return aside([&](Device &device) {
    finishAll(device);
    body(device);
  });
}

int raddleSimSetArch(const char *name) {
  const Arch *arch = archNamed(name ? name : "");
  return !arch || control([&](Device &device) { poseAs(device, *arch); }) !=
                      CUDA_SUCCESS;
}

void raddleSimSetSeed(uint64_t seed) {
  control([&](Device &device) {
    device.settings.seed = seed;
    device.allocations = device.launches = 0;
  });
}

void raddleSimSetChecks(int enabled) {
  control([&](Device &device) { device.settings.checks = enabled; });
}

void raddleSimSetDriverVersion(int version) {
  control([&](Device &device) { device.driverVersion = version; });
}

void raddleSimSetDryRun(int enabled) {
  control([&](Device &device) { device.isDryRun = enabled; });
}

void raddleSimSetMemory(uint64_t bytes) {
  control([&](Device &device) { device.memoryBytes = bytes; });
}

void raddleSimFailCall(uint64_t nth, int result) {
  aside([&](Device &device) {
    device.failingCall = device.driverCalls + nth;
    device.failure = static_cast<CUresult>(result);
  });
}

void raddleSimReadObjects(RaddleSimObjects *objects) {
  control([&](Device &device) {
    output(objects).deviceBytes = device.memory.deviceBytes();
    countAllocations(*objects);
    countModules(*objects);
    countStreams(*objects);
    countGraphs(*objects);
    objects->contextRetains = primaryContext.references;
    objects->contextPushes = contextStack.size();
  });
}

void raddleSimResetCounters() {
  control([](Device &device) {
    device.counters = {};
    device.tally = {};
    device.bytesAtReset = device.memory.deviceBytes();
  });
}

static double ratio(uint64_t part, uint64_t whole, double otherwise) {
  return whole ? static_cast<double>(part) / static_cast<double>(whole)
               : otherwise;
}

void raddleSimReadCounters(RaddleSimCounters *counters) {
  control([&](Device &device) {
    const Tally &tally = device.tally;
    output(counters) = device.counters;
    counters->mappedBytes = tally.mappedBytes;
    counters->footprintBytes = tally.sectors * kSectorBytes;
    counters->sectorBytes = tally.touchedSectors * kSectorBytes;
    counters->coalescing =
        ratio(tally.askedBytes, tally.touchedSectors * kSectorBytes, 1);
    counters->accessBytes = ratio(tally.weightedWidths, tally.movedBytes, 0);
    counters->bankConflicts =
        ratio(tally.extraWavefronts, tally.fewestWavefronts, 0);
    counters->mmaFlops = tally.mmaFlops;
    counters->wgmmaFlops = tally.wgmmaFlops;
    counters->tmaBytes = tally.tmaBytes;
    counters->warpInstructions = tally.warpInstructions;
  });
}

void raddleSimReadDriverUse(uint64_t *calls, uint64_t *nanoseconds) {
  Device &device = Device::get();
  const std::scoped_lock lock(device.mutex);
  *calls = device.driverCalls;
  *nanoseconds = device.driverNanoseconds;
}

const char *raddleSimLastFault() {
  static thread_local std::string text;
  Device &device = Device::get();
  const std::scoped_lock lock(device.mutex);
  text = device.lastFault;
  return text.c_str();
}

void raddleSimClearFault() {
  control([](Device &device) {
    device.kernelFault = CUDA_SUCCESS;
    device.lastFault.clear();
  });
}
