//===- Driver.cpp - The CUDA driver, opened at run time -------------------===//

#include "runtime/Driver.h"

#include <dlfcn.h>

using namespace raddle::runtime;

Error Driver::open(const char *path) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return makeError(RADDLE_ERROR_NO_DEVICE, "cannot open the CUDA driver (",
                     dlerror(), "); a GPU needs NVIDIA's driver, 525 or later");

  const char *missing = nullptr;
  auto bind = [&]<typename Pointer>(Pointer &function, const char *symbol) {
    function = reinterpret_cast<Pointer>(dlsym(library, symbol));
    if (!function)
      missing = symbol;
  };
#define RADDLE_QUOTE(name) #name
#define RADDLE_BIND(name) bind(name.pointer, RADDLE_QUOTE(name));
  RADDLE_DRIVER_FUNCTIONS(RADDLE_BIND)
  if (missing) {
    dlclose(library);
    return makeError(RADDLE_ERROR_NO_DEVICE, path, " lacks ", missing,
                     "; a GPU needs NVIDIA's driver, 525 or later");
  }

  if (Error error = check(cuInit(0), "start the CUDA driver")) {
    error->code = RADDLE_ERROR_NO_DEVICE;
    return error;
  }
  int version = 0;
  if (Error error =
          check(cuDriverGetVersion(&version), "read the driver's version"))
    return error;

  constexpr int kVersionWithSwitch = 12080;
  RADDLE_GRAPH_FUNCTIONS(RADDLE_BIND)
  hasGraphs = !missing && version >= kVersionWithSwitch;
  return {};
}

/// Whether cuda.h says of `result` that the process must be relaunched.
static bool sticks(CUresult result) {
  switch (result) {
  case CUDA_ERROR_CONTAINED:
  case CUDA_ERROR_EXTERNAL_DEVICE:
  case CUDA_ERROR_HARDWARE_STACK_ERROR:
  case CUDA_ERROR_ILLEGAL_ADDRESS:
  case CUDA_ERROR_ILLEGAL_INSTRUCTION:
  case CUDA_ERROR_INVALID_ADDRESS_SPACE:
  case CUDA_ERROR_INVALID_PC:
  case CUDA_ERROR_LAUNCH_FAILED:
  case CUDA_ERROR_LAUNCH_TIMEOUT:
  case CUDA_ERROR_MISALIGNED_ADDRESS:
  case CUDA_ERROR_MPS_CLIENT_TERMINATED:
  case CUDA_ERROR_TENSOR_MEMORY_LEAK:
  // Another library's kernel may fail an assertion in the shared context.
  case CUDA_ERROR_ASSERT:
    return true;
  default:
    return false;
  }
}

Error Driver::explain(Result result, std::string_view step) const {
  const char *name = nullptr;
  bool isNamed = cuGetErrorName(result, &name) == CUDA_SUCCESS;
  Error error =
      makeError(result == CUDA_ERROR_OUT_OF_MEMORY ? RADDLE_ERROR_OUT_OF_MEMORY
                                                   : RADDLE_ERROR_DRIVER,
                "cannot ", step, ": ", result.function, " gave ",
                isNamed ? name : concat("CUDA error ", result.code));
  error->driverResult = result.code;
  if (sticks(result))
    error->message += "; earlier work on the GPU has failed, and CUDA gives "
                      "this error until the process restarts";
  return error;
}
