//===- DeviceBackend.cpp - From LLVM IR to PTX and cubins -----------------===//

#include "pipeline/Target/Backend.h"

#include "pipeline/Target/Process.h"
#include "pipeline/Target/Workarounds.h"
#include "llvm/Analysis/ValueTracking.h"
#include "llvm/CodeGen/LibcallLoweringInfo.h"
#include "llvm/IR/Constants.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Instructions.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/SaveAndRestore.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Transforms/Vectorize/LoadStoreVectorizer.h"

using namespace llvm;
using namespace raddle;
using namespace raddle::target;

Toolkit raddle::findToolkit(const CompileOptions &options) {
  auto find = [](const std::string &given, StringRef variable,
                 const char *built) {
    return given.empty() ? sys::Process::GetEnv(variable).value_or(built)
                         : given;
  };
  return {
      find(options.ptxas, "RADDLE_PTXAS", RADDLE_DEFAULT_PTXAS),
      find(options.libdevice, "RADDLE_LIBDEVICE", RADDLE_DEFAULT_LIBDEVICE)};
}

//===----------------------------------------------------------------------===//
// The machine
//===----------------------------------------------------------------------===//

static std::unique_ptr<TargetMachine> createMachine(StringRef chip,
                                                    StringRef features) {
  Triple triple("nvptx64-nvidia-cuda");
  const Target &nvptx = getTarget(triple);
  TargetOptions options;
  options.AllowFPOpFusion = FPOpFusion::Fast;

  // 32-bit shared-memory addresses save registers and instructions. LLVM has
  // only a global switch for them, which a machine reads when it is made. It
  // may be the embedding program's too, so it is put back.
  std::scoped_lock lock(getGlobalOptionsMutex());
  auto *shortPointers = static_cast<cl::opt<bool> *>(
      cl::getRegisteredOptions().lookup("nvptx-short-ptr"));
  SaveAndRestore enable(shortPointers->getValue(), true);
  return std::unique_ptr<TargetMachine>(
      nvptx.createTargetMachine(triple, chip, features, options, std::nullopt,
                                std::nullopt, CodeGenOptLevel::Aggressive));
}

static uint64_t countParameterBytes(const Function &kernel) {
  uint64_t bytes = 0;
  for (const Argument &parameter : kernel.args()) {
    uint64_t size = kernel.getDataLayout().getTypeAllocSize(
        parameter.hasByValAttr() ? parameter.getParamByValType()
                                 : parameter.getType());
    bytes = alignTo(bytes, size) + size;
  }
  return bytes;
}

/// Returns the feature that names the oldest PTX that can express `module`.
static Expected<std::string> choosePtxVersion(const Module &module,
                                              StringRef chip) {
  constexpr uint64_t kOldParameterLimit = 4096, kParameterLimit = 32764;
  unsigned version = chip == "sm_80" ? 70 : chip == "sm_86" ? 71 : 80;
  for (const Function &kernel : module) {
    if (kernel.isDeclaration())
      continue;
    uint64_t bytes = countParameterBytes(kernel);
    if (bytes > kParameterLimit)
      return createStringError(
          formatv("kernel {0} needs {1} bytes of parameters, but a GPU takes "
                  "at most {2}",
                  kernel.getName(), bytes, kParameterLimit));
    if (bytes > kOldParameterLimit)
      version = 81;
    for (const Instruction &instruction : instructions(kernel))
      if (const auto *call = dyn_cast<CallInst>(&instruction))
        if (const auto *text = dyn_cast<InlineAsm>(call->getCalledOperand());
            text && text->getAsmString().starts_with("movmatrix"))
          version = std::max(version, 78U);
  }
  return "+ptx" + std::to_string(version);
}

//===----------------------------------------------------------------------===//
// libdevice and the optimizer
//===----------------------------------------------------------------------===//

/// libdevice asks whether to divide and take roots exactly. LLVM would say no.
static void askForExactMath(Module &module) {
  Function *reflect = module.getFunction("__nvvm_reflect");
  if (!reflect)
    return;
  for (User *user : make_early_inc_range(reflect->users())) {
    auto *call = cast<CallInst>(user);
    StringRef question;
    if (getConstantStringInfo(call->getArgOperand(0), question) &&
        question.starts_with("__CUDA_PREC_")) {
      call->replaceAllUsesWith(ConstantInt::get(call->getType(), 1));
      call->eraseFromParent();
    }
  }
}

static Error linkLibdevice(Module &module, const std::string &path) {
  if (none_of(module, [](const Function &function) {
        return function.getName().starts_with("__nv_") && !function.use_empty();
      }))
    return Error::success();

  auto refuse = [&](const Twine &cause) {
    return createStringError("cannot use libdevice at " + path + ": " + cause +
                             "; set RADDLE_LIBDEVICE to the libdevice.10.bc of "
                             "a CUDA toolkit");
  };
  SMDiagnostic diagnostic;
  std::unique_ptr<Module> library =
      getLazyIRFileModule(path, diagnostic, module.getContext());
  if (!library)
    return refuse(diagnostic.getMessage());
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  if (Linker::linkModules(module, std::move(library), Linker::LinkOnlyNeeded))
    return refuse("it does not link");

  for (Function &function : module) {
    if (function.isDeclaration() && function.getName().starts_with("__nv_"))
      return refuse("it lacks " + function.getName());
    if (!function.isDeclaration() &&
        function.getCallingConv() != CallingConv::PTX_Kernel)
      function.setLinkage(GlobalValue::InternalLinkage);
  }
  askForExactMath(module);
  return Error::success();
}

static void optimize(Module &module, TargetMachine &machine) {
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager components;
  ModuleAnalysisManager modules;
  // Threads are the GPU's vectors, and emitters choose the width of accesses.
  PipelineTuningOptions tuning;
  tuning.LoopVectorization = tuning.LoopInterleaving = false;
  tuning.SLPVectorization = false;
  PassBuilder builder(&machine, tuning);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(components);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, components, modules);
  ModulePassManager passes =
      builder.buildPerModuleDefaultPipeline(OptimizationLevel::O3);
  passes.addPass(createModuleToFunctionPassAdaptor(LoadStoreVectorizerPass()));
  passes.addPass(RequireAnalysisPass<LibcallLoweringModuleAnalysis, Module>());
  passes.run(module, modules);

  for (Function &function : module)
    if (!function.isDeclaration())
      mendOptimized(function, machine, functions);
}

Expected<std::unique_ptr<TargetMachine>>
target::optimizeKernels(Module &module, StringRef chip,
                        const Toolkit &toolkit) {
  Expected<std::string> features = choosePtxVersion(module, chip);
  if (!features)
    return features.takeError();
  std::unique_ptr<TargetMachine> machine = createMachine(chip, *features);
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
  if (Error error = linkLibdevice(module, toolkit.libdevice))
    return error;
  for_each(module, markConvergent);
  optimize(module, *machine);
  return machine;
}

//===----------------------------------------------------------------------===//
// ptxas
//===----------------------------------------------------------------------===//

/// Reads what `ptxas -v` prints: a paragraph for each kernel, which ends in its
/// registers, and may be followed by those of the functions that it calls.
static StringMap<KernelReport> parseReport(StringRef log) {
  StringMap<KernelReport> reports;
  SmallVector<StringRef> paragraphs;
  log.split(paragraphs, "Compiling entry function '");
  for (StringRef paragraph : drop_begin(paragraphs)) {
    auto numberBefore = [&](StringRef unit) {
      uint64_t number = 0;
      if (size_t end = paragraph.find(unit); end != StringRef::npos)
        paragraph.take_front(end).rsplit(' ').second.getAsInteger(10, number);
      return number;
    };
    StringRef name = paragraph.split('\'').first;
    reports[name] = {.name = name.str(),
                     .registers = numberBefore(" registers"),
                     .stackBytes = numberBefore(" bytes stack frame"),
                     .spillStoreBytes = numberBefore(" bytes spill stores"),
                     .spillLoadBytes = numberBefore(" bytes spill loads"),
                     .sharedBytes = numberBefore(" bytes smem")};
  }
  return reports;
}

Expected<Cubin> target::assemble(StringRef ptx, StringRef chip,
                                 const Toolkit &toolkit,
                                 const std::atomic<bool> *stop) {
  TemporaryFile input, output;
  if (Error error = input.create(ptx))
    return error;
  if (Error error = output.create())
    return error;

  const std::string &ptxas = toolkit.ptxas;
  Expected<ProcessResult> run =
      runProcess({ptxas.c_str(), "--gpu-name", chip.str().c_str(), "--verbose",
                  "--generate-line-info", "--output-file", output.path.c_str(),
                  input.path.c_str()},
                 stop);
  if (!run)
    return createStringError(
        "cannot run " + ptxas + ": " + toString(run.takeError()) +
        "; set RADDLE_PTXAS to the ptxas of a CUDA toolkit");
  if (!run->failure.empty())
    return createStringError(ptxas + " failed " +
                             StringRef(run->failure + "\n" + run->log).trim());
  Expected<std::string> bytes = output.read();
  if (!bytes)
    return bytes.takeError();
  if (bytes->empty())
    return createStringError(ptxas + " wrote no cubin");
  return Cubin{std::move(*bytes), parseReport(run->log)};
}
