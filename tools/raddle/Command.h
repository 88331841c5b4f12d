//===- Command.h - What the subcommands share -------------------*- C++ -*-===//
//
// A subcommand is one file with one static object of a class derived from
// Command, whose members are its options.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_TOOLS_RADDLE_COMMAND_H
#define RADDLE_TOOLS_RADDLE_COMMAND_H

#include "pipeline/Compiler.h"
#include "pipeline/Limits/OwnedModule.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/MLIRContext.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/SourceMgr.h"

#include <string>

namespace raddle::tool {

namespace cl = llvm::cl;

/// Starts an error that belongs to no line of the program.
mlir::InFlightDiagnostic fail(mlir::MLIRContext *context);

/// Whether `path` is a shared library, as `raddle compile` writes.
bool isArtifact(llvm::StringRef path);

/// A context whose diagnostics go to a stream.
class Session {
public:
  explicit Session(llvm::raw_ostream &diagnostics = llvm::errs());

  mlir::MLIRContext *getContext() { return &context; }

  /// Null after a diagnostic.
  OwnedModule parse(llvm::StringRef path);
  OwnedModule parse(llvm::MemoryBufferRef program);

  /// The text or bytecode that was parsed, and its name.
  llvm::MemoryBufferRef getProgram() const {
    return *sources->getMemoryBuffer(sources->getMainFileID());
  }

private:
  mlir::MLIRContext context;
  std::shared_ptr<llvm::SourceMgr> sources =
      std::make_shared<llvm::SourceMgr>();
  mlir::SourceMgrDiagnosticHandler printLocated;
  mlir::ScopedDiagnosticHandler printUnlocated;
};

class Command : public cl::SubCommand {
public:
  Command(llvm::StringRef name, llvm::StringRef description)
      : SubCommand(name, description) {}
  virtual ~Command() = default;

  /// Runs the command, once the options are parsed. Returns the exit status.
  int main();

protected:
  /// What is wrong with the combination of options, or "".
  virtual std::string findMisuse() const { return ""; }
  /// Whether --arch may list several.
  virtual bool takesSeveralArchs() const { return false; }
  virtual mlir::LogicalResult execute(Session &session) = 0;

  /// The flags of Options.def, with the default for each that was not given.
  CompileOptions getGivenOptions() const;
  /// The same, but without --arch they are for the GPU that is present.
  CompileOptions getCompileOptions() const;

  template <typename T>
  using Flag = cl::opt<std::conditional_t<std::is_class_v<T>, std::string, T>>;

  cl::opt<std::string> path{cl::Positional, cl::Required, cl::sub(*this),
                            cl::desc("PROGRAM")};
#define RADDLE_OPTION(Type, field, flag, initial, valueName, help)             \
  Flag<Type> field{flag, cl::sub(*this), cl::value_desc(valueName),            \
                   cl::desc(help)};
#include "pipeline/Options.def"
};

/// Prints a table with a row for each kernel.
void printKernels(llvm::raw_ostream &os, const Artifact &artifact);

} // namespace raddle::tool

#endif // RADDLE_TOOLS_RADDLE_COMMAND_H
