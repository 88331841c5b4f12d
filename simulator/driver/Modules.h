//===- Modules.h - Loaded modules and their kernels -----------------------===//

#ifndef RADDLE_SIMULATOR_DRIVER_MODULES_H
#define RADDLE_SIMULATOR_DRIVER_MODULES_H

#include "simulator/driver/Device.h"
#include "simulator/machine/Kernel.h"

#include <cuda.h>

#include <cstdint>

struct CUfunc_st {
  raddle::sim::Kernel kernel;
  uint32_t maxDynamicSharedBytes;
};

namespace raddle::sim {

/// Refuses a function whose module is not loaded.
CUfunc_st &checkFunction(CUfunction function);

/// The most threads that a block of `kernel` may have.
uint64_t maxThreadsOf(const Kernel &kernel);

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_DRIVER_MODULES_H
