//===- Launches.cpp - Launches, their limits and occupancy ----------------===//

#include "simulator/Support.h"
#include "simulator/driver/Device.h"
#include "simulator/driver/Graphs.h"
#include "simulator/driver/Modules.h"
#include "simulator/driver/Streams.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Launch.h"
#include "simulator/ptx/Syntax.h"

#include <cuda.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <vector>

using namespace raddle::sim;

constexpr unsigned kMaxBlocksPerCluster = 8;

static std::string print(const Dim3 &dim) {
  return concat(dim[0], 'x', dim[1], 'x', dim[2]);
}

/// How many blocks a multiprocessor holds. Only ptxas knows how many registers
/// a kernel takes, so those count only if `.maxnreg` bounds them.
static uint64_t occupancy(const Arch &arch, const Kernel &kernel,
                          uint64_t threads, uint64_t dynamicSharedBytes) {
  threads = alignUp(threads, kWarpSize);
  const uint64_t shared =
      alignUp(kSharedBase + kernel.staticSharedBytes + dynamicSharedBytes, 128);
  const uint64_t registers =
      threads * alignUp(std::max(kernel.bounds.maxRegisters, 1U), 8);
  return std::min<uint64_t>({arch.blocksPerMultiprocessor,
                             arch.threadsPerMultiprocessor / threads,
                             arch.sharedPerMultiprocessor / shared,
                             kRegistersPerMultiprocessor / registers});
}

static void checkShape(const CUfunc_st &function, const LaunchShape &shape) {
  const Kernel &kernel = function.kernel;
  auto check = [&](bool holds, const auto &...parts) {
    require(holds, "kernel ", kernel.name, ": ", parts...);
  };
  for (size_t axis = 0; axis < shape.grid.size(); ++axis) {
    check(shape.grid[axis] && shape.grid[axis] <= kMaxGrid[axis], "a grid of ",
          print(shape.grid), " is empty or exceeds ", print(kMaxGrid));
    check(shape.block[axis] && shape.block[axis] <= kMaxBlock[axis],
          "a block of ", print(shape.block), " is empty or exceeds ",
          print(kMaxBlock));
  }
  check(volume(shape.block) <= maxThreadsOf(kernel), "a block of ",
        print(shape.block), " has more than ", maxThreadsOf(kernel),
        " threads");
  const Dim3 required = kernel.bounds.requiredThreads.value_or(shape.block);
  check(shape.block == required, "a block of ", print(shape.block),
        " is not the ", print(required), " of .reqntid");
  check(shape.dynamicSharedBytes <= function.maxDynamicSharedBytes,
        shape.dynamicSharedBytes, " bytes of dynamic shared memory exceed its ",
        function.maxDynamicSharedBytes,
        "; raise CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES");
}

static Dim3 chooseCluster(const Arch &arch, const Kernel &kernel,
                          const Dim3 &grid, std::optional<Dim3> asked) {
  const std::optional<Dim3> &required = kernel.bounds.requiredCluster;
  const Dim3 cluster = asked.value_or(required.value_or(Dim3{1, 1, 1}));
  auto check = [&](bool holds, const auto &...parts) {
    if (!holds)
      throw Fault(CUDA_ERROR_INVALID_CLUSTER_SIZE, "kernel ", kernel.name,
                  ": a cluster of ", print(cluster), ' ', parts...);
  };
  check(cluster == required.value_or(cluster), "is not the one it requires");
  const unsigned limit = arch.version >= 90 ? kMaxBlocksPerCluster : 1;
  check(std::ranges::max(cluster) <= limit && volume(cluster) <= limit,
        "exceeds the ", limit, " blocks that ", arch.name, " allows");
  for (size_t axis = 0; axis < grid.size(); ++axis)
    check(cluster[axis] && grid[axis] % cluster[axis] == 0,
          "does not divide the grid of ", print(grid));
  return cluster;
}

static std::vector<std::byte> packParameters(const Kernel &kernel,
                                             void **pointers, void **extra) {
  require(!pointers || !extra, "kernel ", kernel.name,
          ": its parameters are given twice");
  std::vector<std::byte> packed(kernel.parameterBytes);
  if (pointers) {
    for (const auto &[offset, size] : kernel.parameters)
      std::memcpy(packed.data() + offset, *pointers++, size);
    return packed;
  }
  const std::byte *buffer = nullptr;
  size_t size = 0;
  for (; extra && extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
    if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
      buffer = static_cast<const std::byte *>(extra[1]);
    else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
      size = *static_cast<const size_t *>(extra[1]);
  }
  require((buffer ? size : 0) >= packed.size(), "kernel ", kernel.name,
          " takes ", packed.size(), " bytes of parameters");
  std::copy_n(buffer, packed.size(), packed.begin());
  return packed;
}

Work raddle::sim::makeLaunch(Device &device, const CUlaunchConfig &config,
                             CUfunction handle, void **pointers, void **extra) {
  const CUfunc_st &function = checkFunction(handle);
  const Arch &arch = *device.arch;
  const Kernel &kernel = function.kernel;
  bool cooperative = false, programmatic = false;
  std::optional<Dim3> cluster;
  for (const CUlaunchAttribute &each :
       std::span(config.attrs, config.numAttrs)) {
    const auto &dim = each.value.clusterDim;
    if (each.id == CU_LAUNCH_ATTRIBUTE_COOPERATIVE)
      cooperative = each.value.cooperative;
    else if (each.id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
      cluster = {dim.x, dim.y, dim.z};
    else if (each.id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
      programmatic = each.value.programmaticStreamSerializationAllowed;
  }

  LaunchShape shape{{config.gridDimX, config.gridDimY, config.gridDimZ},
                    {config.blockDimX, config.blockDimY, config.blockDimZ}};
  shape.dynamicSharedBytes = config.sharedMemBytes;
  checkShape(function, shape);
  shape.cluster = chooseCluster(arch, kernel, shape.grid, cluster);
  shape.multiprocessors = arch.multiprocessors;
  shape.residentBlocks =
      arch.multiprocessors *
      occupancy(arch, kernel, volume(shape.block), shape.dynamicSharedBytes);
  if (!shape.residentBlocks)
    throw Fault(CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, "kernel ", kernel.name,
                ": a block needs more than a multiprocessor has");
  if (cooperative && volume(shape.grid) > shape.residentBlocks)
    throw Fault(CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE, "kernel ", kernel.name,
                ": a cooperative launch has ", volume(shape.grid),
                " blocks, but only ", shape.residentBlocks, " fit at once");

  auto run = [handle, shape,
              parameters =
                  packParameters(kernel, pointers, extra)](Device &device) {
    Settings settings = device.settings;
    settings.seed = Random(settings.seed).next() + ++device.launches;
    Launch launch(checkFunction(handle).kernel, shape, parameters,
                  device.memory, settings);
    launch.setConditional = setConditional;
    ++device.counters.launches;
    device.counters.threads = std::max(
        device.counters.threads, volume(shape.grid) * volume(shape.block));
    launch.run(device.tally);
  };
  return {run, CU_GRAPH_NODE_TYPE_KERNEL, !kernel.waitsForEarlierGrid,
          programmatic && arch.version >= 90};
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function,
                          void **parameters, void **extra) {
  return inContext([&](Device &device) {
    require(config, "a launch's configuration is null");
    enqueue(device, config->hStream,
            makeLaunch(device, *config, function, parameters, extra));
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY,
                        unsigned gridZ, unsigned blockX, unsigned blockY,
                        unsigned blockZ, unsigned sharedBytes, CUstream stream,
                        void **parameters, void **extra) {
  const CUlaunchConfig config{gridX,  gridY,       gridZ,  blockX,  blockY,
                              blockZ, sharedBytes, stream, nullptr, 0};
  return cuLaunchKernelEx(&config, function, parameters, extra);
}

CUresult cuLaunchCooperativeKernel(CUfunction function, unsigned gridX,
                                   unsigned gridY, unsigned gridZ,
                                   unsigned blockX, unsigned blockY,
                                   unsigned blockZ, unsigned sharedBytes,
                                   CUstream stream, void **parameters) {
  CUlaunchAttribute cooperative{};
  cooperative.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
  cooperative.value.cooperative = 1;
  const CUlaunchConfig config{gridX,  gridY,       gridZ,  blockX,       blockY,
                              blockZ, sharedBytes, stream, &cooperative, 1};
  return cuLaunchKernelEx(&config, function, parameters, nullptr);
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks,
                                                     CUfunction function,
                                                     int threads,
                                                     size_t sharedBytes) {
  return inContext([&](Device &device) {
    const Kernel &kernel = checkFunction(function).kernel;
    require(threads > 0, "a block has no threads");
    const bool fits = static_cast<uint64_t>(threads) <= maxThreadsOf(kernel) &&
                      sharedBytes <= function->maxDynamicSharedBytes;
    output(blocks) = static_cast<int>(
        fits ? occupancy(*device.arch, kernel, threads, sharedBytes) : 0);
  });
}
