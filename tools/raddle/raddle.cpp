//===- raddle.cpp - The raddle command ------------------------------------===//
//
// The exit status is 0 for success; 1 for a refused program, refused input or
// failed run; and 2 for wrong usage. docs/command.md is the manual.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Pipeline.h"
#include "tools/raddle/Command.h"

#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Support/WithColor.h"
#include "llvm/Support/thread.h"

#include <optional>

using namespace raddle;
using namespace raddle::tool;

static Command *findChosenCommand() {
  for (cl::SubCommand *command : cl::getRegisteredSubcommands()) {
    if (*command && command != &cl::SubCommand::getTopLevel())
      return static_cast<Command *>(command);
  }
  return nullptr;
}

int main(int argc, char **argv) {
  llvm::InitLLVM init(argc, argv);
  llvm::setBugReportMsg("This is a bug in Raddle. Please report it, with the "
                        "program and this command line.\n");
  cl::HideUnrelatedOptions({});
  cl::SetVersionPrinter(
      [](llvm::raw_ostream &os) { os << "Raddle " RADDLE_VERSION "\n"; });
  if (!cl::ParseCommandLineOptions(
          argc, argv, "Compiles MLIR tensor programs for NVIDIA GPUs\n",
          &llvm::errs()))
    return 2;
  Command *command = findChosenCommand();
  if (!command) {
    llvm::WithColor::error(llvm::errs(), "raddle")
        << "no subcommand was given; 'raddle --help' lists them\n";
    return 2;
  }

  int status = 1;
  llvm::thread(std::optional(kStackBytes), [&] {
    status = command->main();
  }).join();
  return status;
}
