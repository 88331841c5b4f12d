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
  auto bind = [&]<typename Function>(Function &function, const char *symbol) {
    function = reinterpret_cast<Function>(dlsym(library, symbol));
    if (!function)
      missing = symbol;
  };
#define RADDLE_QUOTE(name) #name
#define RADDLE_BIND(name) bind(name, RADDLE_QUOTE(name));
  RADDLE_DRIVER_FUNCTIONS(RADDLE_BIND)
  if (missing) {
    dlclose(library);
    return makeError(RADDLE_ERROR_NO_DEVICE, path, " lacks ", missing,
                     "; a GPU needs NVIDIA's driver, 525 or later");
  }

  Error error = check(cuInit(0), "start the CUDA driver");
  if (error)
    error->code = RADDLE_ERROR_NO_DEVICE;

  constexpr int kVersionWithSwitch = 12080;
  RADDLE_GRAPH_FUNCTIONS(RADDLE_BIND)
  int version = 0;
  hasGraphs = !missing && cuDriverGetVersion(&version) == CUDA_SUCCESS &&
              version >= kVersionWithSwitch;
  return error;
}

Error Driver::explain(CUresult result, std::string_view step) const {
  RaddleErrorCode code = result == CUDA_ERROR_OUT_OF_MEMORY
                             ? RADDLE_ERROR_OUT_OF_MEMORY
                             : RADDLE_ERROR_DRIVER;
  const char *name = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS)
    return makeError(code, "cannot ", step, ": CUDA error ", result);
  return makeError(code, "cannot ", step, ": ", name);
}
