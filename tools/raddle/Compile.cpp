//===- Compile.cpp - raddle compile ---------------------------------------===//

#include "pipeline/Pipeline.h"
#include "pipeline/Target/Artifact.h"
#include "tools/raddle/Command.h"
#include "tools/raddle/Outputs.h"

using namespace mlir;

namespace raddle::tool {
namespace {

enum class Form {
  Input,
  Structured,
  Fused,
  Bufferized,
  Scheduled,
  Mapped,
  Llvm,
  Ptx
};

Stage getLastStage(Form form) {
  switch (form) {
  case Form::Input:
    return Stage::Input;
  case Form::Structured:
    return Stage::Structurize;
  case Form::Fused:
    return Stage::Fuse;
  case Form::Bufferized:
    return Stage::Bufferize;
  case Form::Scheduled:
    return Stage::Schedule;
  case Form::Mapped:
    return Stage::Map;
  case Form::Llvm:
  case Form::Ptx:
    return Stage::Target;
  }
  llvm_unreachable("unknown form");
}

class CompileCommand : public Command {
public:
  CompileCommand()
      : Command("compile", "Compile a program into a shared library") {}

private:
  std::string findMisuse() const override {
    if (emit.getNumOccurrences() && kernels)
      return "--kernels needs a whole compilation, so it excludes --emit";
    if (!emit.getNumOccurrences() && !kernels && output.empty())
      return "say what to make: -o FILE, --emit STAGE or --kernels";
    return "";
  }

  bool takesSeveralArchs() const override { return !emit.getNumOccurrences(); }

  FailureOr<std::string> emitText(ModuleOp module) const {
    CompileOptions options = getCompileOptions();
    if (failed(runStages(module, getLastStage(emit), options)))
      return failure();
    if (emit == Form::Llvm)
      return emitLlvm(module, options);
    if (emit == Form::Ptx)
      return emitPtx(module, options);
    std::string text;
    llvm::raw_string_ostream os(text);
    module.print(os, OpPrintingFlags().assumeVerified());
    return text;
  }

  LogicalResult execute(Session &session) override {
    OwnedModule module = session.parse(path);
    if (!module)
      return failure();
    Outputs outputs(session.getContext(), path);
    if (emit.getNumOccurrences()) {
      FailureOr<std::string> text = emitText(*module);
      if (failed(text))
        return failure();
      outputs.add(output.empty() ? "-" : output.getValue(), std::move(*text));
      return outputs.write();
    }

    FailureOr<Artifact> artifact = compile(*module, getCompileOptions());
    if (failed(artifact))
      return failure();
    if (kernels)
      printKernels(llvm::outs(), *artifact);
    if (!output.empty())
      outputs.add(output, std::move(artifact->bytes));
    return outputs.write();
  }

  cl::opt<std::string> output{
      "o", cl::sub(*this), cl::value_desc("FILE"),
      cl::desc("The file to write (default with --emit: standard output)")};
  cl::opt<bool> kernels{
      "kernels", cl::sub(*this),
      cl::desc("List the kernels with their registers, spills and memory")};
  cl::opt<Form> emit{
      "emit", cl::sub(*this), cl::desc("Stop early, and write text"),
      cl::values(
          clEnumValN(Form::Input, "input", "one function, without TOSA"),
          clEnumValN(Form::Structured, "structured", "without branches"),
          clEnumValN(Form::Fused, "fused", "with tensor work in fusions"),
          clEnumValN(Form::Bufferized, "bufferized", "on buffers"),
          clEnumValN(Form::Scheduled, "scheduled", "as nests of foralls"),
          clEnumValN(Form::Mapped, "mapped", "as kernels and launches"),
          clEnumValN(Form::Llvm, "llvm", "LLVM IR of kernels and host code"),
          clEnumValN(Form::Ptx, "ptx", "PTX of the kernels"))};
};

CompileCommand compileCommand;

} // namespace
} // namespace raddle::tool
