//===- Program.cpp - An artifact on a device ------------------------------===//

#include "runtime/Program.h"

#include <algorithm>
#include <climits>

using namespace raddle;
using namespace raddle::runtime;

Error Program::load(uint32_t flags) {
  if (flags & ~RADDLE_LOAD_CUBIN_ONLY)
    return invalidArgument("unknown load flags ", flags);
  if (Error error = chooseVariant())
    return error;
  for (const RaddleEntry *wanted : variant->externals.all())
    if (Error error =
            device->externals.find(wanted->name, externals.emplace_back()))
      return error;
  return device->withContext([&] {
    RelaxedCapture relaxed(device->driver);
    for (const abi::Module *code : variant->modules.all())
      if (Error error = loadModule(*code, flags & RADDLE_LOAD_CUBIN_ONLY))
        return error;
    if (Error error = findFunctions())
      return error;
    return uploadConstants();
  });
}

Program::~Program() {
  const Driver &driver = device->driver;
  (void)device->withContext([&] {
    RelaxedCapture relaxed(driver);
    // Its streams may be gone, so only a wait for the whole device will do.
    if (!mayBeRunning || driver.cuCtxSynchronize() == CUDA_SUCCESS)
      device->postOffice.reclaim(*this);
    graphs.clear();
    for (CUdeviceptr address : kept)
      device->pool.discard(address);
    for (CUmodule module : modules)
      driver.cuModuleUnload(module);
    for (CUdeviceptr address : constants)
      driver.cuMemFree(address);
    return Error();
  });
}

/// Takes the latest architecture that the GPU can run.
Error Program::chooseVariant() {
  uint64_t arch = device->arch;
  const abi::Variant *best = nullptr;
  std::string offered;
  for (const abi::Variant *candidate : artifact->description->variants.all()) {
    offered += concat(offered.empty() ? "sm_" : " and sm_", candidate->arch);
    bool runs = candidate->archSpecific ? arch == candidate->arch
                                        : arch >= candidate->arch;
    if (runs && (!best || candidate->arch > best->arch))
      best = candidate;
  }
  if (!best)
    return makeError(RADDLE_ERROR_BAD_ARTIFACT, "the artifact is for ", offered,
                     ", but the ", device->name, " is sm_", arch,
                     arch >= 80 ? "; compile it with --arch sm_80"
                                : "; Raddle needs sm_80 or later");
  variant = {artifact, best};
  return {};
}

Error Program::loadModule(const abi::Module &code, bool cubinOnly) {
  const Driver &driver = device->driver;
  CUmodule module = nullptr;
  Result result =
      driver.cuModuleLoadDataEx(&module, code.cubin.data, 0, nullptr, nullptr);

  char log[2048] = {};
  if (result != CUDA_SUCCESS && !cubinOnly) {
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER,
                              CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    void *values[] = {log, toPointer(sizeof(log) - 1)};
    result = driver.cuModuleLoadDataEx(&module, code.ptx, std::size(options),
                                       options, values);
  }
  Error error =
      driver.check(result, "load the kernels' ", cubinOnly ? "cubin" : "PTX");
  if (!error)
    modules.push_back(module);
  else if (*log)
    error->message += concat("\n", log);
  return error;
}

Error Program::findFunctions() {
  const Driver &driver = device->driver;
  functions = std::vector<Function>(variant->kernels.size);
  for (size_t index = 0; index < functions.size(); ++index) {
    const abi::Kernel &kernel = variant->kernels[index];
    if (Error error = driver.check(
            driver.cuModuleGetFunction(&functions[index].handle,
                                       modules[kernel.module], kernel.name),
            "find kernel ", kernel.name))
      return error;
  }
  return {};
}

/// The default stream would wait for the caller's work, and cannot be used
/// while a blocking stream is captured. So the uploads have a stream of their
/// own.
Error Program::uploadConstants() {
  if (!variant->constants.size)
    return {};
  const Driver &driver = device->driver;
  CUstream stream = nullptr;
  if (Error error =
          driver.check(driver.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING),
                       "make a stream for the constants"))
    return error;
  Error error = queueUploads(stream);
  Error unfinished =
      driver.check(driver.cuStreamSynchronize(stream), "upload the constants");
  driver.cuStreamDestroy(stream);
  mayBeRunning = unfinished != nullptr;
  return std::move(error ? error : unfinished);
}

Error Program::queueUploads(CUstream stream) {
  const Driver &driver = device->driver;
  for (const abi::Constant *constant : variant->constants.all()) {
    CUdeviceptr address = 0;
    uint64_t waits = 0;
    if (Error error = device->pool.obtain(std::max<uint64_t>(constant->size, 1),
                                          {stream}, address, waits))
      return error;
    constants.push_back(address);
    if (!constant->size)
      continue;
    if (Error error = driver.check(
            driver.cuMemcpyHtoDAsync(address, artifact->getData(*constant),
                                     constant->size, stream),
            "upload a constant"))
      return error;
  }
  return {};
}

Error Program::allowSharedMemory(uint64_t kernel, uint64_t bytes) {
  Function &function = functions[kernel];
  if (bytes <= function.sharedLimit)
    return {};
  // The limit must never drop, whatever the order of racing threads.
  std::scoped_lock lock(mutex);
  if (bytes <= function.sharedLimit)
    return {};
  const Driver &driver = device->driver;
  Error error =
      driver.check(driver.cuFuncSetAttribute(
                       function.handle,
                       CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes),
                   "give kernel ", variant->kernels[kernel].name, " ", bytes,
                   " bytes of shared memory on the ", device->name);
  if (!error)
    function.sharedLimit = bytes;
  return error;
}

/// The third axis lets a copy say where its matrix begins. The map of an empty
/// tensor cannot be encoded, and no copy uses it.
static Error encode(const Driver &driver, const abi::TensorMap &map,
                    CUtensorMap &encoded) {
  if (!map.lines || !map.length || !map.stride)
    return {};
  CUtensorMapDataType type =
      map.elementBytes == 1   ? CU_TENSOR_MAP_DATA_TYPE_UINT8
      : map.elementBytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16
                              : CU_TENSOR_MAP_DATA_TYPE_UINT32;
  uint64_t lineBytes = map.boxLength * map.elementBytes;
  CUtensorMapSwizzle swizzle = lineBytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                               : lineBytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                               : lineBytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                                 : CU_TENSOR_MAP_SWIZZLE_NONE;
  cuuint64_t extents[] = {map.length, map.lines, uint64_t(1) << 31};
  cuuint64_t strides[] = {map.stride * map.elementBytes, abi::kAlignment};
  cuuint32_t box[] = {cuuint32_t(map.boxLength), cuuint32_t(map.boxLines), 1};
  cuuint32_t steps[] = {1, 1, 1};
  return driver.check(
      driver.cuTensorMapEncodeTiled(&encoded, type, std::size(extents),
                                    toPointer(map.address), extents, strides,
                                    box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
                                    swizzle, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                                    CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE),
      "encode a tensor map");
}

Error Program::fit(uint64_t kernel, uint64_t *words) {
  const char *name = variant->kernels[kernel].name;
  uint64_t largest = *std::max_element(words, words + abi::kLaunchHeaderWords);
  if (largest > INT_MAX)
    return invalidArgument("cannot launch kernel ", name, ": the size ",
                           largest, " is more than a launch can take");
  uint64_t sharedBytes = words[6];
  Error error = allowSharedMemory(kernel, sharedBytes);
  if (error || !(words[abi::kLaunchFlagsWord] & abi::kCooperative))
    return error;

  Function &function = functions[kernel];
  if (!function.residentBlocks) {
    const Driver &driver = device->driver;
    int blocks = 0;
    error = driver.check(driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(
                             &blocks, function.handle, words[3], sharedBytes),
                         "find the occupancy of kernel ", name);
    function.residentBlocks = uint64_t(blocks) * device->multiprocessors;
  }
  words[0] = std::min<uint64_t>(words[0], function.residentBlocks);
  return error;
}

Error Program::describe(uint64_t kernel, std::span<const uint64_t> words,
                        CUDA_KERNEL_NODE_PARAMS_v3 &node) {
  thread_local std::vector<void *> parameters;
  thread_local std::vector<CUtensorMap> maps;
  maps.resize(words[abi::kLaunchMapsWord]);
  parameters.resize(variant->kernels[kernel].numParameters - maps.size());
  // The driver only reads them.
  auto *next = const_cast<uint64_t *>(words.data()) + abi::kLaunchHeaderWords;
  for (void *&parameter : parameters)
    parameter = next++;
  const auto *map = reinterpret_cast<const abi::TensorMap *>(next);
  for (CUtensorMap &encoded : maps) {
    if (Error error = encode(device->driver, *map++, encoded))
      return error;
    parameters.push_back(&encoded);
  }
  auto size = [&](size_t index) { return unsigned(words[index]); };
  node = {functions[kernel].handle,
          size(0),
          size(1),
          size(2),
          size(3),
          size(4),
          size(5),
          size(6),
          parameters.data(),
          nullptr,
          nullptr,
          nullptr};
  return {};
}

Error Program::launch(uint64_t kernel, std::span<const uint64_t> words,
                      bool overlaps, Stream stream) {
  CUDA_KERNEL_NODE_PARAMS_v3 node = {};
  if (Error error = describe(kernel, words, node))
    return error;
  bool isCooperative = words[abi::kLaunchFlagsWord] & abi::kCooperative;
  CUlaunchAttribute attribute = {};
  if (isCooperative) {
    attribute.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    attribute.value.cooperative = 1;
  } else {
    attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    attribute.value.programmaticStreamSerializationAllowed = 1;
  }
  CUlaunchConfig config = {node.gridDimX,       node.gridDimY,
                           node.gridDimZ,       node.blockDimX,
                           node.blockDimY,      node.blockDimZ,
                           node.sharedMemBytes, stream.handle,
                           &attribute,          isCooperative || overlaps};
  const Driver &driver = device->driver;
  return driver.check(
      driver.cuLaunchKernelEx(&config, node.func, node.kernelParams, nullptr),
      "launch kernel ", variant->kernels[kernel].name);
}

void Program::keep(std::span<const CUdeviceptr> blocks) {
  if (blocks.empty())
    return;
  std::scoped_lock lock(mutex);
  kept.insert(kept.end(), blocks.begin(), blocks.end());
}

//===----------------------------------------------------------------------===//
// C API
//===----------------------------------------------------------------------===//

RaddleError *raddleProgramLoad(RaddleDevice *device, RaddleArtifact *artifact,
                               uint32_t flags, RaddleProgram **program) {
  auto loaded = std::make_unique<RaddleProgram>(*device, *artifact);
  Error error = loaded->load(flags);
  *program = error ? nullptr : loaded.release();
  return error.release();
}

int raddleProgramArch(const RaddleProgram *program) {
  return program->variant->arch;
}

void raddleProgramRelease(RaddleProgram *program) { delete program; }
