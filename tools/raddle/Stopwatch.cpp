//===- Stopwatch.cpp - Times work on the GPU ------------------------------===//

#include "tools/raddle/Stopwatch.h"

#include "tools/raddle/Command.h"

using namespace mlir;

namespace raddle::tool {

// cuda.h's macros add a version to some names, which the symbol has too.
#define QUOTE(symbol) #symbol
#define DRIVE(name, ...) drive<decltype(name)>(QUOTE(name), __VA_ARGS__)

/// Enough to evict what any replacement policy would keep.
static constexpr size_t kCacheSizesToFill = 4;

template <typename Function, typename... Arguments>
bool Stopwatch::drive(const char *name, Arguments... arguments) {
  if (hasFailed)
    return false;
  auto *function =
      reinterpret_cast<Function *>(driver.getAddressOfSymbol(name));
  CUresult result = function ? function(arguments...) : CUDA_ERROR_NOT_FOUND;
  hasFailed = result != CUDA_SUCCESS;
  if (hasFailed)
    fail(context) << "cannot time the GPU: " << name << " failed with CUresult "
                  << static_cast<int>(result);
  return !hasFailed;
}

FailureOr<std::unique_ptr<Stopwatch>> Stopwatch::open(MLIRContext *context) {
  std::unique_ptr<Stopwatch> watch(new Stopwatch(context));
  if (failed(watch->prepare()))
    return failure();
  return watch;
}

LogicalResult Stopwatch::prepare() {
  driver = llvm::sys::DynamicLibrary::getLibrary("libcuda.so.1");
  int cacheBytes = 0;
  DRIVE(cuDeviceGet, &device, 0);
  DRIVE(cuDevicePrimaryCtxRetain, &primary, device);
  DRIVE(cuCtxSetCurrent, primary);
  DRIVE(cuDeviceGetAttribute, &cacheBytes, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE,
        device);
  fillerBytes = kCacheSizesToFill * cacheBytes;
  DRIVE(cuMemAlloc, &filler, fillerBytes);
  DRIVE(cuEventCreate, &start, CU_EVENT_DEFAULT);
  return success(DRIVE(cuEventCreate, &end, CU_EVENT_DEFAULT));
}

Stopwatch::~Stopwatch() {
  DRIVE(cuEventDestroy, start);
  DRIVE(cuEventDestroy, end);
  DRIVE(cuMemFree, filler);
  DRIVE(cuDevicePrimaryCtxRelease, device);
}

FailureOr<double> Stopwatch::time(function_ref<LogicalResult()> queue) {
  DRIVE(cuMemsetD8Async, filler, 0, fillerBytes, nullptr);
  if (!DRIVE(cuEventRecord, start, nullptr) || failed(queue()))
    return failure();
  float milliseconds = 0;
  DRIVE(cuEventRecord, end, nullptr);
  DRIVE(cuEventSynchronize, end);
  // The version that cuda.h picks is missing from drivers before 570.
  if (!drive<decltype(cuEventElapsedTime)>("cuEventElapsedTime", &milliseconds,
                                           start, end))
    return failure();
  return milliseconds * 1e-3;
}

} // namespace raddle::tool
