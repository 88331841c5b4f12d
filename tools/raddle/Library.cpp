//===- Library.cpp - What the command and Python call ---------------------===//

#include "tools/raddle/Library.h"

#include "pipeline/Limits/Stack.h"
#include "tools/raddle/Command.h"
#include "tools/raddle/Explanation.h"

#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/PrettyStackTrace.h"
#include "llvm/Support/Signals.h"
#include "llvm/Support/WithColor.h"

#include <csignal>
#include <unistd.h>

using namespace mlir;
using namespace raddle;
using namespace raddle::tool;
using library::Reply;

static void runOnDeepStack(raw_ostream &diagnostics,
                           function_ref<void()> body) {
  if (llvm::Error error = runWithStack(kStackBytes, body))
    llvm::WithColor::error(diagnostics, "raddle")
        << toString(std::move(error)) << "\n";
}

/// What the machine runs out of is an error, where LLVM would report a crash.
static void expectShortages() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  llvm::install_bad_alloc_error_handler([](void *, const char *, bool) {
    llvm::errs() << "raddle: error: out of memory\n";
    llvm::sys::RunInterruptHandlers();
    _exit(1);
  });
}

static Command *findChosenCommand() {
  for (cl::SubCommand *command : cl::getRegisteredSubcommands()) {
    if (*command && command != &cl::SubCommand::getTopLevel())
      return static_cast<Command *>(command);
  }
  return nullptr;
}

int library::runCommand(int argc, char **argv) {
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
  expectShortages();
  runOnDeepStack(llvm::errs(), [&] { status = command->main(); });
  return status;
}

const char *library::getVersion() { return RADDLE_VERSION; }

std::pair<std::string, std::string>
library::findTools(const CompileOptions &options) {
  Toolkit toolkit = findToolkit(options);
  return {toolkit.ptxas, toolkit.libdevice};
}

/// Parses `source` in a session of its own, and gives it to `work`.
static Reply
answer(const library::Source &source,
       function_ref<std::optional<std::string>(Session &, ModuleOp)> work) {
  Reply reply;
  llvm::raw_string_ostream diagnostics(reply.diagnostics);
  runOnDeepStack(diagnostics, [&] {
    Session session(diagnostics);
    if (OwnedModule module =
            session.parse(llvm::MemoryBufferRef(source.contents, source.name)))
      reply.output = work(session, *module);
  });
  return reply;
}

Reply library::compile(const Source &source, const CompileOptions &options) {
  return answer(
      source, [&](Session &, ModuleOp module) -> std::optional<std::string> {
        FailureOr<Artifact> artifact = raddle::compile(module, options);
        if (failed(artifact))
          return std::nullopt;
        return std::move(artifact->bytes);
      });
}

Reply library::explain(const Source &source, const CompileOptions &options,
                       Format format) {
  return answer(
      source,
      [&](Session &session, ModuleOp module) -> std::optional<std::string> {
        FailureOr<Explanation> explanation =
            tool::explain(module, session.getProgram(), options);
        if (failed(explanation))
          return std::nullopt;
        std::string text;
        llvm::raw_string_ostream os(text);
        auto *print = format == Format::Text   ? printText
                      : format == Format::Json ? printJson
                                               : printPage;
        print(os, *explanation);
        return text;
      });
}
