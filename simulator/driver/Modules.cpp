//===- Modules.cpp - Loaded modules and their kernels ---------------------===//

#include "simulator/driver/Modules.h"

#include "simulator/Support.h"
#include "simulator/driver/Device.h"
#include "simulator/driver/Streams.h"
#include "simulator/instructions/Decoder.h"
#include "simulator/instructions/Versions.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Memory.h"
#include "simulator/ptx/Syntax.h"

#include <cuda.h>

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

using namespace raddle::sim;

static Handles<CUfunc_st> &functions = *new Handles<CUfunc_st>;

struct CUmod_st {
  ~CUmod_st() {
    for (const auto &[name, function] : kernels)
      functions.remove(function);
    for (const auto &[name, allocation] : globals)
      Device::get().memory.release(*allocation);
  }

  std::map<std::string, CUfunction> kernels;
  std::multimap<std::string, Allocation *> globals;
};

static Handles<CUmod_st> &modules = *new Handles<CUmod_st>;

void raddle::sim::countModules(RaddleSimObjects &objects) {
  objects.modules = modules.size();
}

void raddle::sim::destroyModules() { modules.clear(); }

CUfunc_st &raddle::sim::checkFunction(CUfunction function) {
  return functions[function];
}

uint64_t raddle::sim::maxThreadsOf(const Kernel &kernel) {
  const auto bound = kernel.bounds.requiredThreads
                         ? kernel.bounds.requiredThreads
                         : kernel.bounds.maxThreads;
  return std::min<uint64_t>(kMaxThreadsPerBlock,
                            bound ? volume(*bound) : kMaxThreadsPerBlock);
}

/// Whether `image` starts as a cubin or a fat binary does.
static bool isBinary(const char *image) {
  return !std::strncmp(image, "\177ELF", 4) ||
         !std::strncmp(image, "\x50\xed\x55\xba", 4);
}

/// PTX runs on later GPUs too, unless its target ends in a letter.
static void checkTarget(std::string_view target, const Arch &arch) {
  int version = 0;
  const char *end = target.begin();
  if (target.starts_with("sm_"))
    end = std::from_chars(target.begin() + 3, target.end(), version).ptr;
  if (end == target.end() ? version > arch.version : version != arch.version)
    throw Fault(CUDA_ERROR_INVALID_PTX, "PTX for ", target, " cannot run on ",
                arch.name);
}

/// Returns the address, within its space, of each variable that it allocates.
static std::map<size_t, uint64_t>
allocateGlobals(Device &device, const Syntax &syntax, CUmod_st &module) {
  std::map<size_t, uint64_t> addresses;
  for (size_t index = 0; index < syntax.variables.size(); ++index) {
    const Variable &variable = syntax.variables[index];
    if (variable.isExtern || !variable.size ||
        (variable.space != Space::Global && variable.space != Space::Const))
      continue;
    Allocation &allocation = device.allocate(variable.space == Space::Const
                                                 ? Allocation::Kind::Constant
                                                 : Allocation::Kind::Device,
                                             variable.size);
    module.globals.emplace(variable.name, &allocation);
    addresses[index] = allocation.base - windowOf(variable.space);
    std::memset(allocation.data, 0, allocation.size);
    std::ranges::copy(variable.initializer, allocation.data);
    for (const auto &[at, bytes, isGeneric, target] : variable.pointers) {
      if (!addresses.contains(target.value))
        throw Fault(CUDA_ERROR_INVALID_PTX, variable.name,
                    " points to no global or constant variable");
      const uint64_t address =
          addresses[target.value] + target.offset +
          (isGeneric ? windowOf(syntax.variables[target.value].space) : 0);
      std::memcpy(allocation.data + at, &address, bytes);
    }
  }
  return addresses;
}

CUresult cuModuleLoadData(CUmodule *handle, const void *image) {
  return guarded(Needs::Context, [&](Device &device) {
    require(handle && image, "a module or its image is null");
    const auto *text = static_cast<const char *>(image);
    if (isBinary(text))
      return CUDA_ERROR_NO_BINARY_FOR_GPU;
    const Syntax syntax = parsePtx(text);
    checkTarget(syntax.target, *device.arch);
    checkVersions(syntax);
    auto module = std::make_unique<CUmod_st>();
    const auto globals = allocateGlobals(device, syntax, *module);
    for (const auto &[name, function] : syntax.functions) {
      if (!function.isKernel)
        continue;
      Kernel kernel = decodeKernel(syntax, function, globals);
      const uint32_t dynamic = kSharedWithoutOptIn - kernel.staticSharedBytes;
      module->kernels[name] = functions.add(
          std::make_unique<CUfunc_st>(std::move(kernel), dynamic));
    }
    *handle = modules.add(std::move(module));
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count,
                            CUjit_option *options, void **values) {
  const CUresult result = cuModuleLoadData(module, image);
  auto valueOf = [&](CUjit_option option) -> void * {
    const CUjit_option *found = std::find(options, options + count, option);
    return found == options + count ? nullptr : values[found - options];
  };
  if (auto *log = static_cast<char *>(valueOf(CU_JIT_ERROR_LOG_BUFFER)))
    std::snprintf(log,
                  reinterpret_cast<uintptr_t>(
                      valueOf(CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)),
                  "%s",
                  result == CUDA_ERROR_INVALID_PTX ? raddleSimLastFault() : "");
  return result;
}

CUresult cuModuleUnload(CUmodule module) {
  return inAnyContext([&](Device &device) {
    refuseUnsafeCall("cuModuleUnload");
    finishAll(device);
    modules.remove(module);
  });
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module,
                             const char *name) {
  return guarded(Needs::Context, [&](Device &) {
    require(name, "a name is null");
    const auto found = modules[module].kernels.find(name);
    if (found == module->kernels.end())
      return CUDA_ERROR_NOT_FOUND;
    output(function) = found->second;
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleGetGlobal(CUdeviceptr *address, size_t *bytes, CUmodule module,
                           const char *name) {
  return guarded(Needs::Context, [&](Device &) {
    require(name, "a name is null");
    const auto found = modules[module].globals.find(name);
    if (found == module->globals.end())
      return CUDA_ERROR_NOT_FOUND;
    if (address)
      *address = found->second->base;
    if (bytes)
      *bytes = found->second->size;
    return CUDA_SUCCESS;
  });
}

CUresult cuFuncSetAttribute(CUfunction handle, CUfunction_attribute attribute,
                            int value) {
  return inContext([&](Device &device) {
    CUfunc_st &function = functions[handle];
    if (attribute == CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT)
      return;
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
      throw Fault(CUDA_ERROR_NOT_SUPPORTED, "function attribute ", attribute,
                  " is not simulated");
    const unsigned limit =
        device.arch->maxSharedPerBlock() - function.kernel.staticSharedBytes;
    require(static_cast<unsigned>(value) <= limit, "kernel ",
            function.kernel.name, " asks for ", value,
            " bytes of dynamic shared memory, but ", device.arch->name,
            " leaves it ", limit);
    function.maxDynamicSharedBytes = value;
  });
}

static uint64_t attributeOf(const CUfunc_st &function,
                            CUfunction_attribute attribute) {
  switch (attribute) {
  case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    return maxThreadsOf(function.kernel);
  case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES:
    return function.kernel.staticSharedBytes;
  case CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES:
    return function.kernel.localBytes;
  case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
    return function.maxDynamicSharedBytes;
  default:
    throw Fault(CUDA_ERROR_NOT_SUPPORTED, "function attribute ", attribute,
                " is not simulated");
  }
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute,
                            CUfunction function) {
  return inContext([&](Device &) {
    output(value) =
        static_cast<int>(attributeOf(functions[function], attribute));
  });
}
