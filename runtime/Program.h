//===- Program.h - An artifact on a device ----------------------*- C++ -*-===//

#ifndef RADDLE_RUNTIME_PROGRAM_H
#define RADDLE_RUNTIME_PROGRAM_H

#include "runtime/Artifact.h"
#include "runtime/Device.h"
#include "runtime/Graphs.h"

#include <atomic>
#include <vector>

namespace raddle::runtime {

class Program {
public:
  Program(std::shared_ptr<Device> device, std::shared_ptr<Artifact> artifact)
      : device(std::move(device)), artifact(std::move(artifact)) {}
  ~Program();

  Error load(uint32_t flags);

  // `words` are as abi::service::kLaunch gives them.

  /// Checks a launch, and cuts a cooperative one down to the blocks that can be
  /// resident.
  Error fit(uint64_t kernel, uint64_t *words);
  /// The parameters that `node` points to last until this thread's next launch.
  Error describe(uint64_t kernel, std::span<const uint64_t> words,
                 CUDA_KERNEL_NODE_PARAMS_v3 &node);
  Error launch(uint64_t kernel, std::span<const uint64_t> words, bool overlaps,
               Stream stream);

  /// Holds blocks of the pool until the program is released.
  void keep(std::span<const CUdeviceptr> blocks);

  Graphs graphs{*this};
  std::shared_ptr<Device> device;
  std::shared_ptr<Artifact> artifact;
  /// Keeps the artifact alive.
  std::shared_ptr<const abi::Variant> variant;
  std::vector<uint64_t> constants;
  std::vector<External> externals;
  /// Whether any call has returned before its work was done.
  std::atomic<bool> mayBeRunning = false;

private:
  struct Function {
    CUfunction handle = nullptr;
    /// The dynamic shared memory that it has been allowed. The driver's default
    /// is not counted on, since static shared memory takes from it.
    std::atomic<uint64_t> sharedLimit = 0;
    /// For a cooperative kernel, whose blocks are always of one size.
    std::atomic<uint64_t> residentBlocks = 0;
  };

  Error chooseVariant();
  Error loadModule(const abi::Module &code, bool cubinOnly);
  Error findFunctions();
  Error uploadConstants();
  Error queueUploads(CUstream stream);
  Error allowSharedMemory(uint64_t kernel, uint64_t bytes);

  std::vector<CUmodule> modules;
  std::vector<Function> functions;
  std::vector<CUdeviceptr> kept;
  std::mutex mutex;
};

} // namespace raddle::runtime

struct RaddleProgram : raddle::runtime::Program {
  using Program::Program;
};

#endif // RADDLE_RUNTIME_PROGRAM_H
