//===- Command.cpp - What the subcommands share ---------------------------===//

#include "tools/raddle/Command.h"

#include "pipeline/Input/Parse.h"
#include "tools/raddle/Device.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/BinaryFormat/Magic.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;

namespace raddle::tool {

InFlightDiagnostic fail(MLIRContext *context) {
  return emitError(UnknownLoc::get(context));
}

bool isArtifact(StringRef path) {
  // Reading the start of a pipe would take it away from the parser.
  llvm::file_magic magic;
  return llvm::sys::fs::is_regular_file(path) &&
         !llvm::identify_magic(path, magic) &&
         magic == llvm::file_magic::elf_shared_object;
}

static LogicalResult printIfUnlocated(raw_ostream &os, Diagnostic &diagnostic) {
  if (!isa<UnknownLoc>(diagnostic.getLocation()) ||
      diagnostic.getSeverity() != DiagnosticSeverity::Error)
    return failure();
  llvm::WithColor::error(os, "raddle") << diagnostic << "\n";
  for (Diagnostic &note : diagnostic.getNotes())
    llvm::WithColor::note(os, "raddle") << note << "\n";
  return success();
}

// The context's own threads would have stacks too small for a deep program.
Session::Session(raw_ostream &diagnostics)
    : context(MLIRContext::Threading::DISABLED),
      printLocated(*sources, &context, diagnostics),
      printUnlocated(&context, [&](Diagnostic &diagnostic) {
        return printIfUnlocated(diagnostics, diagnostic);
      }) {
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
}

OwnedModule Session::parse(StringRef path) {
  if (isArtifact(path)) {
    fail(&context) << "'" << path
                   << "' is compiled already; give the program's source";
    return nullptr;
  }
  return parseProgram(path, sources, context);
}

OwnedModule Session::parse(llvm::MemoryBufferRef program) {
  return parseProgram(llvm::MemoryBuffer::getMemBuffer(program), sources,
                      context);
}

int Command::main() {
  std::string misuse = findMisuse();
  if (arch.getNumOccurrences()) {
    llvm::Expected<SmallVector<std::string>> names = splitArchs(arch);
    if (!names)
      misuse = "--" + toString(names.takeError());
    else if (names->size() > 1 && !takesSeveralArchs())
      misuse = "--arch may list several GPUs only for a check or an artifact";
    else
      arch = llvm::join(*names, ",");
  }
  if (!misuse.empty()) {
    llvm::WithColor::error(llvm::errs(), "raddle") << misuse << "\n";
    return 2;
  }
  Session session;
  if (succeeded(execute(session)))
    return 0;
  // LLVM would add a fatal error of its own at exit.
  llvm::outs().flush();
  llvm::outs().clear_error();
  return 1;
}

CompileOptions Command::getGivenOptions() const {
  CompileOptions options;
#define RADDLE_OPTION(Type, field, flag, initial, valueName, help)             \
  if (field.getNumOccurrences())                                               \
    options.field = field.getValue();
#include "pipeline/Options.def"
  return options;
}

CompileOptions Command::getCompileOptions() const {
  CompileOptions options = getGivenOptions();
  if (arch.empty())
    if (std::optional<Device> gpu = Device::findGpu())
      options.arch = gpu->getArch();
  return options;
}

void printKernels(raw_ostream &os, const Artifact &artifact) {
  bool isMixed =
      llvm::any_of(artifact.kernels, [&](const KernelReport &kernel) {
        return kernel.arch != artifact.kernels.front().arch;
      });
  auto getLabel = [&](const KernelReport &kernel) {
    return isMixed ? kernel.arch + ":" + kernel.name : kernel.name;
  };
  size_t width = 6;
  for (const KernelReport &kernel : artifact.kernels)
    width = std::max(width, getLabel(kernel).size());
  auto printRow = [&](StringRef name, const auto &...cells) {
    os << llvm::left_justify(name, width)
       << llvm::formatv("{0,9}{1,11}{2,8}{3,7}{4,8}{5,14}\n", cells...);
  };
  printRow("kernel", "threads", "registers", "spills", "stack", "shared",
           "tensor-cores");
  for (const KernelReport &kernel : artifact.kernels)
    printRow(getLabel(kernel), kernel.threads, kernel.registers,
             kernel.spillStoreBytes + kernel.spillLoadBytes, kernel.stackBytes,
             kernel.sharedBytes, kernel.tensorCoreInstructions ? "yes" : "no");
}

} // namespace raddle::tool
