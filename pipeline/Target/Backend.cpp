//===- Backend.cpp - What the device and host back ends share -------------===//

#include "pipeline/Target/Backend.h"

#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Signals.h"

using namespace llvm;
using raddle::target::TemporaryFile;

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

Error TemporaryFile::create(StringRef suffix, StringRef contents) {
  int descriptor = -1;
  SmallString<128> name;
  std::error_code error =
      sys::fs::createTemporaryFile("raddle", suffix, descriptor, name);
  if (!error) {
    path = std::string(name);
    sys::RemoveFileOnSignal(path);
    raw_fd_ostream os(descriptor, /*shouldClose=*/true);
    os << contents;
    os.close();
    error = os.error();
    os.clear_error();
  }
  if (error)
    return createStringError("cannot write a temporary file (see TMPDIR): " +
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
  if (path.empty())
    return;
  sys::fs::remove(path);
  sys::DontRemoveFileOnSignal(path);
}
