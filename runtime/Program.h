//===- Program.h - An artifact on a device ----------------------*- C++ -*-===//

#ifndef RADDLE_RUNTIME_PROGRAM_H
#define RADDLE_RUNTIME_PROGRAM_H

#include "runtime/Artifact.h"
#include "runtime/Device.h"

#include <atomic>
#include <vector>

namespace raddle::runtime {

class Program {
public:
  Program(std::shared_ptr<Device> device, std::shared_ptr<Artifact> artifact)
      : device(std::move(device)), artifact(std::move(artifact)) {}
  ~Program();

  Error load(uint32_t flags);

  /// Queues a kernel. `words` are as abi::service::kLaunch gives them.
  Error launch(uint64_t kernel, uint64_t *words, Stream stream);

  std::shared_ptr<Device> device;
  std::shared_ptr<Artifact> artifact;
  /// Keeps the artifact alive.
  std::shared_ptr<const abi::Variant> variant;
  std::vector<uint64_t> constants;

private:
  struct Function {
    CUfunction handle = nullptr;
    /// The dynamic shared memory that it may be launched with.
    std::atomic<uint64_t> sharedLimit = 48 << 10;
  };

  Error chooseVariant();
  Error loadModule(const abi::Module &code, bool cubinOnly);
  Error findFunctions();
  Error uploadConstants();
  Error allowSharedMemory(uint64_t kernel, uint64_t bytes);

  std::vector<CUmodule> modules;
  std::vector<Function> functions;
  std::mutex sharedLimitMutex;
};

} // namespace raddle::runtime

struct RaddleProgram : raddle::runtime::Program {
  using Program::Program;
};

#endif // RADDLE_RUNTIME_PROGRAM_H
