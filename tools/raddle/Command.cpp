//===- Command.cpp - What the subcommands share ---------------------------===//

#include "tools/raddle/Command.h"

#include "dialects/GpuTarget.h"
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

static LogicalResult printIfUnlocated(Diagnostic &diagnostic) {
  if (!isa<UnknownLoc>(diagnostic.getLocation()) ||
      diagnostic.getSeverity() != DiagnosticSeverity::Error)
    return failure();
  llvm::WithColor::error(llvm::errs(), "raddle") << diagnostic << "\n";
  for (Diagnostic &note : diagnostic.getNotes())
    llvm::WithColor::note(llvm::errs(), "raddle") << note << "\n";
  return success();
}

// The context's own threads would have stacks too small for a deep program.
Session::Session()
    : context(MLIRContext::Threading::DISABLED),
      printLocated(sources, &context),
      printUnlocated(&context, printIfUnlocated) {
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
}

OwningOpRef<ModuleOp> Session::parse(StringRef path) {
  if (isArtifact(path)) {
    fail(&context) << "'" << path
                   << "' is compiled already; give the program's source";
    return nullptr;
  }
  return parseProgram(path, sources, context);
}

int Command::main() {
  // lld, which links artifacts in this process, resets all registered options.
  unregisterSubCommand();

  std::string misuse = findMisuse();
  if (arch.getNumOccurrences() && !GpuTarget::lookup(arch)) {
    auto names = llvm::map_range(
        GpuTarget::all(), [](const GpuTarget &target) { return target.name; });
    misuse = "--arch is '" + arch + "', not one of " + llvm::join(names, ", ");
  }
  if (!misuse.empty()) {
    llvm::WithColor::error(llvm::errs(), "raddle") << misuse << "\n";
    return 2;
  }
  Session session;
  return succeeded(execute(session)) ? 0 : 1;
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

FailureOr<Artifact> compile(ModuleOp module, const CompileOptions &options) {
  if (failed(runStages(module, Stage::Target, options)))
    return failure();
  return emitArtifact(module);
}

void printKernels(raw_ostream &os, const Artifact &artifact) {
  size_t width = 6;
  for (const KernelReport &kernel : artifact.kernels)
    width = std::max(width, kernel.name.size());
  auto printRow = [&](StringRef name, const auto &...cells) {
    os << llvm::left_justify(name, width)
       << llvm::formatv("{0,9}{1,11}{2,8}{3,7}{4,8}{5,14}\n", cells...);
  };
  printRow("kernel", "threads", "registers", "spills", "stack", "shared",
           "tensor-cores");
  for (const KernelReport &kernel : artifact.kernels)
    printRow(kernel.name, kernel.threads, kernel.registers,
             kernel.spillStoreBytes + kernel.spillLoadBytes, kernel.stackBytes,
             kernel.sharedBytes, kernel.tensorCoreInstructions ? "yes" : "no");
}

} // namespace raddle::tool
