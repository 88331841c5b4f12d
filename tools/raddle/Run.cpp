//===- Run.cpp - raddle run -----------------------------------------------===//

#include "pipeline/Input/Entry.h"
#include "pipeline/Limits/Limits.h"
#include "reference/Interpreter.h"
#include "tools/raddle/Arguments.h"
#include "tools/raddle/Command.h"
#include "tools/raddle/Device.h"
#include "tools/raddle/Npy.h"
#include "tools/raddle/Outputs.h"
#include "tools/raddle/Results.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/WithColor.h"

#include <optional>

using namespace mlir;
using namespace raddle::reference;

namespace raddle::tool {
namespace {

enum class Place { Auto, Cuda, Simulator, Reference };

/// A program that is ready to be called.
struct Ready {
  FunctionType type;
  /// The program as it was parsed, if the reference is to run.
  OwnedModule source;
  func::FuncOp function;
  /// The program as it was compiled, if a device is to run.
  std::optional<Callee> callee;
  std::optional<Device> device;
};

std::string count(size_t number, StringRef noun) {
  return llvm::formatv("{0} {1}{2}", number, noun, number == 1 ? "" : "s");
}

/// The reference takes more types than a .npy file can hold.
LogicalResult checkSignature(func::FuncOp function) {
  for (ArrayRef<Type> types :
       {function.getArgumentTypes(), function.getResultTypes()}) {
    for (Type type : types) {
      bool isRanked = isa<RankedTensorType, MemRefType>(type);
      if (getNumpyName(isRanked ? getElementTypeOrSelf(type) : type).empty())
        return function.emitError()
               << "a value of type " << type << " cannot be passed as an array";
    }
  }
  return success();
}

class RunCommand : public Command {
public:
  RunCommand() : Command("run", "Run a program or a compiled library once") {}

private:
  std::string findMisuse() const override {
    if (place == Place::Reference && (verify || kernels))
      return "--verify and --kernels need a device other than the reference";
    if (!outputs.empty() && !outputFolder.empty())
      return "--output and --output-dir exclude each other";
    if (!random && (!extents.empty() || seed.getNumOccurrences()))
      return "--extent and --seed need --random-inputs";
    if (llvm::any_of(extents, [](int64_t extent) { return extent < 0; }))
      return "--extent cannot be negative";
    if (tolerance.getNumOccurrences() && !(verify && tolerance >= 0))
      return "--tolerance needs --verify, and a number that is not negative";
    return "";
  }

  LogicalResult openArtifact(MLIRContext *context, Ready &ready) const {
    if (place == Place::Reference || verify || kernels)
      return fail(context) << "'" << path
                           << "' is compiled, but --device reference, --verify "
                              "and --kernels need the program's source";
    auto file = llvm::MemoryBuffer::getFile(path);
    if (!file)
      return fail(context) << "cannot read '" << path
                           << "': " << file.getError().message();
    ready.callee = Callee::open(context, (*file)->getBuffer(), entry);
    if (!ready.callee)
      return failure();
    SmallVector<std::string> archs = ready.callee->getArchs();
    if (!arch.empty() && !llvm::is_contained(archs, arch.getValue()))
      return fail(context) << "'" << path << "' was compiled for "
                           << llvm::join(archs, " and ") << ", not " << arch;
    return success();
  }

  LogicalResult openSource(Session &session, Ready &ready) const {
    OwnedModule module = session.parse(path);
    if (!module)
      return failure();
    if (place == Place::Reference || verify) {
      ready.source = module->clone();
      ready.function = findEntry(*ready.source, entry);
      if (!ready.function || failed(limits::checkInlined(ready.function)))
        return failure();
    }
    if (place == Place::Reference)
      return checkSignature(ready.function);

    CompileOptions options = getGivenOptions();
    if (arch.empty() && ready.device)
      options.arch = ready.device->getArch();
    FailureOr<Artifact> artifact = compile(*module, options);
    if (failed(artifact))
      return failure();
    if (kernels)
      printKernels(llvm::outs(), *artifact);
    ready.callee = Callee::open(session.getContext(), artifact->bytes, "");
    return success(ready.callee.has_value());
  }

  FailureOr<Ready> prepare(Session &session) const {
    MLIRContext *context = session.getContext();
    Ready ready;
    if (place == Place::Auto)
      ready.device = Device::findGpu();
    if (place == Place::Cuda && !(ready.device = Device::openGpu(context)))
      return failure();
    if (failed(isArtifact(path) ? openArtifact(context, ready)
                                : openSource(session, ready)))
      return failure();
    ready.type =
        ready.callee ? ready.callee->type : ready.function.getFunctionType();
    return ready;
  }

  FailureOr<SmallVector<Array>> getArguments(FunctionType type) const {
    if (random ? inputs.size() > type.getNumInputs()
               : inputs.size() != type.getNumInputs())
      return fail(type.getContext())
             << "the program takes " << count(type.getNumInputs(), "argument")
             << ", but --input was given " << count(inputs.size(), "time")
             << (inputs.size() < type.getNumInputs()
                     ? "; --random-inputs makes up the rest"
                     : "");
    return gatherArguments(type, inputs, extents, seed);
  }

  FailureOr<Outcome> call(Ready &ready, ArrayRef<Array> arguments) const {
    if (!ready.callee) {
      FailureOr<SmallVector<Array>> results =
          interpret(ready.function, arguments);
      if (failed(results))
        return failure();
      return Outcome{*results, {}};
    }
    if (!ready.device) {
      std::string posing =
          arch.empty() ? ready.callee->getArchs().back() : arch.getValue();
      if (place == Place::Auto)
        llvm::WithColor::note(llvm::errs(), "raddle")
            << "no usable GPU, so this runs on the simulator, as " << posing
            << "\n";
      ready.device = Device::openSimulator(ready.type.getContext(), posing);
      if (!ready.device)
        return failure();
    }
    FailureOr<Binding> binding = ready.device->bind(
        *ready.callee, arguments, cubinOnly ? RADDLE_LOAD_CUBIN_ONLY : 0);
    if (failed(binding))
      return failure();
    return binding->call();
  }

  LogicalResult verifyResults(Ready &ready, ArrayRef<Array> arguments,
                              ArrayRef<Array> results) const {
    FailureOr<SmallVector<Array>> wanted = interpret(ready.function, arguments);
    if (failed(wanted))
      return failure();
    double allowed = tolerance.getNumOccurrences()
                         ? tolerance
                         : getDefaultTolerance(*ready.source);
    bool agree = true;
    for (auto [i, got, want] : llvm::enumerate(results, *wanted))
      agree &= succeeded(verifyResult(llvm::outs(), i, got, want, allowed));
    return success(agree);
  }

  LogicalResult execute(Session &session) override {
    FailureOr<Ready> ready = prepare(session);
    if (failed(ready))
      return failure();
    FunctionType type = ready->type;
    FailureOr<SmallVector<Array>> arguments = getArguments(type);
    if (failed(arguments))
      return failure();
    if (!outputs.empty() && outputs.size() != type.getNumResults())
      return fail(session.getContext())
             << "the program has " << count(type.getNumResults(), "result")
             << ", but --output was given " << count(outputs.size(), "time");
    FailureOr<Outcome> outcome = call(*ready, *arguments);
    if (failed(outcome))
      return failure();

    Outputs files(session.getContext(), path);
    for (auto [i, result] : llvm::enumerate(outcome->results)) {
      if (!outputs.empty())
        files.add(outputs[i], formatNpy(result));
      else if (!outputFolder.empty())
        files.add(outputFolder + "/result" + std::to_string(i) + ".npy",
                  formatNpy(result));
      else
        printResult(llvm::outs(), i, type.getResult(i), result);
    }
    if (!stats.empty())
      files.add(stats, llvm::formatv("{0:2}\n", llvm::json::Value(std::move(
                                                    outcome->statistics))));
    if (verify && failed(verifyResults(*ready, *arguments, outcome->results)))
      return failure();
    return files.write();
  }

  cl::list<std::string> inputs{
      "input", cl::sub(*this), cl::value_desc("FILE.npy"),
      cl::desc("The next argument; for a scalar, a number will do")};
  cl::list<std::string> outputs{
      "output", cl::sub(*this), cl::value_desc("FILE.npy"),
      cl::desc("Where the next result goes (default: print them briefly)")};
  cl::opt<std::string> outputFolder{
      "output-dir", cl::sub(*this), cl::value_desc("FOLDER"),
      cl::desc("Write the results there, as result0.npy, result1.npy, ...")};
  cl::opt<std::string> stats{"stats", cl::sub(*this),
                             cl::value_desc("FILE.json"),
                             cl::desc("Write what the call did")};
  cl::opt<Place> place{
      "device", cl::sub(*this), cl::init(Place::Auto), cl::desc("Where to run"),
      cl::values(
          clEnumValN(Place::Auto, "auto", "the GPU, or else the simulator"),
          clEnumValN(Place::Cuda, "cuda", "the GPU"),
          clEnumValN(Place::Simulator, "sim", "the PTX simulator"),
          clEnumValN(Place::Reference, "reference",
                     "the interpreter, with no compilation"))};
  cl::opt<bool> cubinOnly{
      "cubin-only", cl::sub(*this),
      cl::desc("Fail if the driver refuses a cubin, rather than use its PTX")};
  cl::opt<bool> kernels{
      "kernels", cl::sub(*this),
      cl::desc("List the kernels with their registers, spills and memory")};
  cl::opt<bool> random{"random-inputs", cl::sub(*this),
                       cl::desc("Make up the arguments that no --input gives")};
  cl::list<int64_t> extents{
      "extent", cl::sub(*this), cl::CommaSeparated, cl::value_desc("N,..."),
      cl::desc("Dynamic extents of random inputs, in turn (default: 128)")};
  cl::opt<uint64_t> seed{"seed", cl::sub(*this), cl::value_desc("N"),
                         cl::desc("The seed of random inputs (default: 0)")};
  cl::opt<bool> verify{"verify", cl::sub(*this),
                       cl::desc("Compare the results with the reference's")};
  cl::opt<double> tolerance{
      "tolerance", cl::sub(*this), cl::value_desc("X"),
      cl::desc("The relative error that --verify allows (default: by type)")};
};

RunCommand runCommand;

} // namespace
} // namespace raddle::tool
