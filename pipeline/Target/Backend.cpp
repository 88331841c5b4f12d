//===- Backend.cpp - What the device and host back ends share -------------===//

#include "pipeline/Target/Backend.h"

#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/TargetSelect.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

using namespace llvm;
using raddle::target::TemporaryFile;

const Target &raddle::target::getTarget(const Triple &triple) {
  // All at once, since LLVM's list of targets has no lock.
  static std::once_flag registered;
  std::call_once(registered, [] {
    InitializeNativeTarget();
    InitializeNativeTargetAsmPrinter();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  std::string error;
  return *TargetRegistry::lookupTarget(triple, error);
}

std::mutex &raddle::target::getGlobalOptionsMutex() {
  static std::mutex mutex;
  return mutex;
}

Expected<std::string> raddle::target::emitCode(Module &module,
                                               TargetMachine &machine,
                                               CodeGenFileType type) {
  // LLVM's own handler would end the process on an error.
  std::string errors;
  module.getContext().setDiagnosticHandlerCallBack(
      [](const DiagnosticInfo *info, void *errors) {
        raw_string_ostream os(*static_cast<std::string *>(errors));
        DiagnosticPrinterRawOStream printer(os);
        if (info->getSeverity() == DS_Error)
          info->print(printer);
      },
      &errors);

  SmallString<0> code;
  raw_svector_ostream os(code);
  legacy::PassManager passes;
  if (machine.addPassesToEmitFile(passes, os, nullptr, type))
    errors = "this build of LLVM cannot write the file";
  else
    passes.run(module);
  module.getContext().setDiagnosticHandlerCallBack(nullptr);
  if (!errors.empty())
    return createStringError("code generation failed: " + errors);
  return std::string(code);
}

Error TemporaryFile::create(StringRef contents) {
  descriptor = memfd_create("raddle", MFD_CLOEXEC);
  std::error_code error = errnoAsErrorCode();
  rlimit limit;
  // Past that limit, a write would end the process by a signal.
  if (!getrlimit(RLIMIT_FSIZE, &limit) && contents.size() > limit.rlim_cur) {
    error = std::make_error_code(std::errc::file_too_large);
  } else if (descriptor >= 0) {
    path = formatv("/proc/{0}/fd/{1}", getpid(), descriptor);
    raw_fd_ostream os(descriptor, /*shouldClose=*/false, /*unbuffered=*/true);
    os << contents;
    error = os.error();
    os.clear_error();
  }
  if (error)
    return createStringError("cannot write a temporary file: " +
                             error.message());
  return Error::success();
}

Expected<std::string> TemporaryFile::read() const {
  ErrorOr<std::unique_ptr<MemoryBuffer>> buffer = MemoryBuffer::getFile(path);
  if (!buffer)
    return createFileError(path, buffer.getError());
  return (*buffer)->getBuffer().str();
}

TemporaryFile::~TemporaryFile() {
  if (descriptor >= 0)
    close(descriptor);
}
