//===- Driver.h - The CUDA driver, opened at run time -----------*- C++ -*-===//

#ifndef RADDLE_RUNTIME_DRIVER_H
#define RADDLE_RUNTIME_DRIVER_H

#include "runtime/Error.h"

#include <cuda.h>
#include <string_view>

/// Every driver function that the runtime calls. cuda.h's own macros add the
/// version suffixes, so a symbol always matches its prototype. Each must be in
/// the driver of CUDA 12.0; cudaTypedefs.h tells when a version came.
#define RADDLE_DRIVER_FUNCTIONS(X)                                             \
  X(cuCtxPopCurrent)                                                           \
  X(cuCtxPushCurrent)                                                          \
  X(cuCtxSynchronize)                                                          \
  X(cuDeviceGet)                                                               \
  X(cuDeviceGetAttribute)                                                      \
  X(cuDeviceGetName)                                                           \
  X(cuDevicePrimaryCtxRelease)                                                 \
  X(cuDevicePrimaryCtxRetain)                                                  \
  X(cuDriverGetVersion)                                                        \
  X(cuEventCreate)                                                             \
  X(cuEventDestroy)                                                            \
  X(cuEventRecord)                                                             \
  X(cuFuncSetAttribute)                                                        \
  X(cuGetErrorName)                                                            \
  X(cuInit)                                                                    \
  X(cuLaunchKernelEx)                                                          \
  X(cuMemAlloc)                                                                \
  X(cuMemFree)                                                                 \
  X(cuMemFreeHost)                                                             \
  X(cuMemHostAlloc)                                                            \
  X(cuMemHostGetDevicePointer)                                                 \
  X(cuMemcpyDtoDAsync)                                                         \
  X(cuMemcpyDtoHAsync)                                                         \
  X(cuMemcpyHtoDAsync)                                                         \
  X(cuMemsetD8Async)                                                           \
  X(cuModuleGetFunction)                                                       \
  X(cuModuleLoadDataEx)                                                        \
  X(cuModuleUnload)                                                            \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor)                               \
  X(cuStreamCreate)                                                            \
  X(cuStreamDestroy)                                                           \
  X(cuStreamGetId)                                                             \
  X(cuStreamIsCapturing)                                                       \
  X(cuStreamSynchronize)                                                       \
  X(cuThreadExchangeStreamCaptureMode)                                         \
  X(cuTensorMapEncodeTiled)                                                    \
  X(cuStreamWaitEvent)

/// Those that only a driver with `hasGraphs` is asked for.
#define RADDLE_GRAPH_FUNCTIONS(X)                                              \
  X(cuGraphAddNode)                                                            \
  X(cuGraphConditionalHandleCreate)                                            \
  X(cuGraphCreate)                                                             \
  X(cuGraphDestroy)                                                            \
  X(cuGraphExecDestroy)                                                        \
  X(cuGraphExecNodeSetParams)                                                  \
  X(cuGraphInstantiate)                                                        \
  X(cuGraphKernelNodeSetAttribute)                                             \
  X(cuGraphLaunch)                                                             \
  X(cuStreamGetCaptureInfo)                                                    \
  X(cuStreamUpdateCaptureDependencies)

namespace raddle::runtime {

/// What a driver function returned, and which one it was.
struct Result {
  operator CUresult() const { return code; }

  CUresult code;
  const char *function;
};

template <typename Signature>
struct DriverFunction;

template <typename... Parameters>
struct DriverFunction<CUresult(Parameters...)> {
  Result operator()(Parameters... arguments) const {
    return {pointer(arguments...), name};
  }

  const char *name;
  CUresult (*pointer)(Parameters...) = nullptr;
};

struct Driver {
  /// Opens and initializes the library. It stays loaded, since a driver keeps
  /// threads of its own.
  Error open(const char *path);

  /// Turns a driver's result into an error that says which `step` failed.
  template <typename... Parts>
  Error check(Result result, const Parts &...step) const {
    return result == CUDA_SUCCESS ? Error() : explain(result, concat(step...));
  }

#define RADDLE_DECLARE(name) DriverFunction<decltype(::name)> name{#name};
  RADDLE_DRIVER_FUNCTIONS(RADDLE_DECLARE)
  RADDLE_GRAPH_FUNCTIONS(RADDLE_DECLARE)
#undef RADDLE_DECLARE

  /// Whether it has every kind of conditional node.
  bool hasGraphs = false;

private:
  Error explain(Result result, std::string_view step) const;
};

/// While it lives, this thread may allocate, free, and wait for a stream that
/// is not captured. In the default mode those end any capture in the process.
class RelaxedCapture {
public:
  explicit RelaxedCapture(const Driver &driver)
      : driver(driver),
        isExchanged(driver.cuThreadExchangeStreamCaptureMode(&mode) ==
                    CUDA_SUCCESS) {}
  RelaxedCapture(const RelaxedCapture &) = delete;
  ~RelaxedCapture() {
    if (isExchanged)
      driver.cuThreadExchangeStreamCaptureMode(&mode);
  }

private:
  const Driver &driver;
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  bool isExchanged;
};

inline CUdeviceptr toAddress(const void *data) {
  return reinterpret_cast<CUdeviceptr>(data);
}

inline void *toPointer(CUdeviceptr address) {
  return reinterpret_cast<void *>(address);
}

} // namespace raddle::runtime

#endif // RADDLE_RUNTIME_DRIVER_H
