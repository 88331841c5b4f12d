//===- Backend.h - LLVM, ptxas and lld --------------------------*- C++ -*-===//
//
// These take LLVM IR or files, and know nothing of MLIR. Each may run in
// several threads at once.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_PIPELINE_TARGET_BACKEND_H
#define RADDLE_PIPELINE_TARGET_BACKEND_H

#include "pipeline/Target/Artifact.h"
#include "llvm/ADT/StringMap.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/Error.h"
#include "llvm/Target/TargetMachine.h"

#include <memory>
#include <mutex>
#include <string>

namespace raddle::target {

/// Returns LLVM's back end for the host or for NVIDIA's GPUs.
const llvm::Target &getTarget(const llvm::Triple &triple);

/// Held while LLVM's table of command-line options is read or changed.
std::mutex &getGlobalOptionsMutex();

/// Runs a back end on `module`, which it consumes.
llvm::Expected<std::string> emitCode(llvm::Module &module,
                                     llvm::TargetMachine &machine,
                                     llvm::CodeGenFileType type);

//===----------------------------------------------------------------------===//
// Device
//===----------------------------------------------------------------------===//

/// Links in what `module` needs of libdevice and optimizes it for `chip`.
/// Returns the machine that will turn it into PTX.
llvm::Expected<std::unique_ptr<llvm::TargetMachine>>
optimizeKernels(llvm::Module &module, llvm::StringRef chip,
                const Toolkit &toolkit);

struct Cubin {
  std::string bytes;
  /// What ptxas says of each kernel, by name.
  llvm::StringMap<KernelReport> kernels;
};

llvm::Expected<Cubin> assemble(llvm::StringRef ptx, llvm::StringRef chip,
                               const Toolkit &toolkit,
                               const std::atomic<bool> *stop);

//===----------------------------------------------------------------------===//
// Host
//===----------------------------------------------------------------------===//

/// Compiles for any processor of this machine's kind, without optimizing.
llvm::Expected<std::string> compileForHost(llvm::Module &module);

llvm::Expected<std::vector<std::string>>
findUndefinedSymbols(llvm::StringRef object);

/// Links a shared library.
llvm::Expected<std::string> link(llvm::ArrayRef<llvm::StringRef> objects);

/// Fills in the length and checksum of the note of a finished artifact.
void seal(std::string &file);

/// The section that holds the note.
inline constexpr llvm::StringLiteral kNoteSection = ".note.raddle";

//===----------------------------------------------------------------------===//
// Files
//===----------------------------------------------------------------------===//

/// A file in memory, for a tool to read or write. It leaves nothing behind if
/// the process is killed, and takes none of the process's signal handlers.
class TemporaryFile {
public:
  TemporaryFile() = default;
  TemporaryFile(const TemporaryFile &) = delete;
  ~TemporaryFile();

  llvm::Error create(llvm::StringRef contents = "");
  llvm::Expected<std::string> read() const;

  /// Child processes can open it too.
  std::string path;

private:
  int descriptor = -1;
};

} // namespace raddle::target

#endif // RADDLE_PIPELINE_TARGET_BACKEND_H
