//===- PtxFuzzer.cpp - Loads any text as a module, and runs nothing -------===//

#include "simulator/driver/Device.h"
#include "simulator/raddle_sim.h"

#include <cuda.h>

#include <cassert>
#include <cstddef>
#include <cstdint>
#include <string>

using raddle::sim::Device;

extern "C" int LLVMFuzzerInitialize(int *, char ***) {
  CUcontext context = nullptr;
  cuInit(0);
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxSetCurrent(context);
  // Valid PTX may declare variables as large as the GPU's memory.
  raddleSimSetMemory(1 << 20);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  const std::string text(data, data + size);
  CUmodule module = nullptr;
  CUresult result = cuModuleLoadData(&module, text.c_str());
  if (result == CUDA_SUCCESS)
    result = cuModuleUnload(module);
  assert(result == CUDA_SUCCESS || result == CUDA_ERROR_INVALID_PTX ||
         result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION ||
         result == CUDA_ERROR_NO_BINARY_FOR_GPU ||
         result == CUDA_ERROR_OUT_OF_MEMORY);
  assert(Device::get().memory.deviceBytes() == 0);
  return 0;
}
