//===- Artifact.cpp - From lowered IR to text and artifacts ---------------===//
//
// 1. Each group of kernels goes through LLVM to PTX, and through ptxas.
// 2. The host code goes through LLVM to an object file.
//    These two steps are taken for each architecture.
// 3. One more object describes the program, holds its kernels, and defines
//    whatever host code left undefined as an import.
// 4. lld links the objects, and the constants' data is appended.
//
// The groups are compiled in parallel. Only the calling thread touches MLIR,
// whose context may have threading turned off.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Target/Artifact.h"

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "pipeline/Limits/Stack.h"
#include "pipeline/Target/Backend.h"
#include "pipeline/Target/Description.h"
#include "pipeline/Target/Support.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/ScopedPrinter.h"
#include "llvm/Support/ThreadPool.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::target;

namespace {
/// LLVM IR in a context of its own, which any one thread may work on.
struct Unit {
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> code;
};

/// What the emitters have in common.
class Emitter {
public:
  Emitter(ModuleOp module, const CompileOptions &options);

  FailureOr<std::string> emitLlvm();
  FailureOr<std::string> emitPtx();
  FailureOr<Variant> emitVariant();

private:
  /// Each returns null after a diagnostic.
  std::unique_ptr<Unit> translateKernels(ArrayRef<LLVM::LLVMFuncOp> some);
  std::unique_ptr<Unit> translateHost() { return translate(module, "host"); }
  static std::unique_ptr<Unit> translate(ModuleOp part, StringRef name);

  /// Compiles the groups, and meanwhile the host code.
  LogicalResult compileAll(Variant &variant);
  llvm::Error compileGroup(Unit &unit, KernelGroup &group) const;
  bool isStopped() const { return stop && *stop; }

  ModuleOp module;
  MLIRContext *context;
  StringRef chip;
  Toolkit toolkit;
  const std::atomic<bool> *stop;
  SmallVector<LLVM::LLVMFuncOp> kernels;
  /// What kernels refer to: libdevice's functions and the shared memory.
  SmallVector<Operation *> declarations;
};
} // namespace

/// What goes wrong here is no fault of any line of the program.
template <typename T>
static FailureOr<T> check(MLIRContext *context, llvm::Expected<T> result) {
  if (!result)
    return emitError(UnknownLoc::get(context), toString(result.takeError()));
  return std::move(*result);
}

Emitter::Emitter(ModuleOp module, const CompileOptions &options)
    : module(module), context(module.getContext()),
      chip(GpuTarget::of(module).chip), toolkit(findToolkit(options)),
      stop(options.stop) {
  assert(module->hasAttr(kEntryAttrName) && "raddle-target has not run");
  DialectRegistry registry;
  registerBuiltinDialectTranslation(registry);
  registerGPUDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
  context->appendDialectRegistry(registry);

  for (auto device : module.getOps<gpu::GPUModuleOp>()) {
    for (Operation &op : *device.getBody()) {
      auto function = dyn_cast<LLVM::LLVMFuncOp>(op);
      if (function && !function.isExternal())
        kernels.push_back(function);
      else
        declarations.push_back(&op);
    }
  }
}

std::unique_ptr<Unit> Emitter::translate(ModuleOp part, StringRef name) {
  auto unit = std::make_unique<Unit>();
  unit->code = translateModuleToLLVMIR(part, unit->context, name);
  return unit->code ? std::move(unit) : nullptr;
}

std::unique_ptr<Unit>
Emitter::translateKernels(ArrayRef<LLVM::LLVMFuncOp> some) {
  OwningOpRef<ModuleOp> part = ModuleOp::create(UnknownLoc::get(context));
  for (Operation *declaration : declarations)
    part->push_back(declaration->clone());
  for (LLVM::LLVMFuncOp kernel : some)
    part->push_back(kernel->clone());
  return translate(*part, "kernels");
}

FailureOr<std::string> Emitter::emitLlvm() {
  std::unique_ptr<Unit> device = translateKernels(kernels);
  std::unique_ptr<Unit> host = translateHost();
  if (!device || !host ||
      failed(check(context, optimizeKernels(*device->code, chip, toolkit))))
    return failure();
  return llvm::to_string(*device->code) + "\n" + llvm::to_string(*host->code);
}

static llvm::Expected<std::string> compileToPtx(Unit &unit, StringRef chip,
                                                const Toolkit &toolkit) {
  auto machine = optimizeKernels(*unit.code, chip, toolkit);
  if (!machine)
    return machine.takeError();
  return emitCode(*unit.code, **machine, llvm::CodeGenFileType::AssemblyFile);
}

FailureOr<std::string> Emitter::emitPtx() {
  std::unique_ptr<Unit> device = translateKernels(kernels);
  if (!device)
    return failure();
  return check(context, compileToPtx(*device, chip, toolkit));
}

/// Each group costs a start of ptxas and a module to load, so small kernels
/// share one. The groups never depend on the machine: neither does the
/// artifact.
static SmallVector<KernelGroup> formGroups(ArrayRef<LLVM::LLVMFuncOp> kernels) {
  constexpr size_t kFewestOps = 400, kMostOps = 8000, kWantedGroups = 32;
  SmallVector<size_t> sizes =
      llvm::map_to_vector(kernels, [](LLVM::LLVMFuncOp kernel) {
        return llvm::range_size(kernel.getOps());
      });
  size_t limit =
      std::clamp(llvm::sum_of(sizes) / kWantedGroups, kFewestOps, kMostOps);
  SmallVector<KernelGroup> groups;
  size_t filled = 0;
  for (auto [kernel, size] : llvm::zip_equal(kernels, sizes)) {
    if (groups.empty() || filled + size > limit) {
      groups.emplace_back();
      filled = 0;
    }
    groups.back().kernels.push_back(kernel);
    filled += size;
  }
  return groups;
}

llvm::Error Emitter::compileGroup(Unit &unit, KernelGroup &group) const {
  if (llvm::Error error = compileToPtx(unit, chip, toolkit).moveInto(group.ptx))
    return error;
  return assemble(group.ptx, chip, toolkit, stop).moveInto(group.cubin);
}

/// LLVM recurses along chains of instructions and nests of loops.
static size_t getStackBytes(const Unit &unit) {
  constexpr size_t kBaseBytes = 4 << 20, kBytesPerInstruction = 1 << 10;
  return std::min<size_t>(kBaseBytes + kBytesPerInstruction *
                                           unit.code->getInstructionCount(),
                          kStackBytes);
}

/// Lets `host` be linked with the code for other architectures.
static void exportOnlyEntry(llvm::Module &host, StringRef symbol) {
  llvm::Function *entry = host.getFunction(kEntrySymbol);
  entry->setName(symbol);
  for (llvm::GlobalObject &other : host.global_objects())
    if (&other != entry && other.isStrongDefinitionForLinker())
      other.setLinkage(llvm::GlobalValue::InternalLinkage);
}

LogicalResult Emitter::compileAll(Variant &variant) {
  MutableArrayRef<KernelGroup> groups = variant.groups;
  SmallVector<std::string> errors(groups.size());
  llvm::DefaultThreadPool pool;
  for (size_t index = 0; index < groups.size(); ++index) {
    std::unique_ptr<Unit> unit = translateKernels(groups[index].kernels);
    if (!unit)
      return failure();
    pool.async([&, index, owned = unit.release()] {
      std::unique_ptr<Unit> unit(owned);
      if (isStopped())
        return;
      errors[index] += llvm::toString(runWithStack(getStackBytes(*unit), [&] {
        errors[index] = llvm::toString(compileGroup(*unit, groups[index]));
      }));
    });
  }
  std::unique_ptr<Unit> host = translateHost();
  if (!host)
    return failure();
  exportOnlyEntry(*host->code, variant.entrySymbol);
  FailureOr<std::string> object = check(context, compileForHost(*host->code));
  pool.wait();

  if (isStopped())
    return emitError(UnknownLoc::get(context), "the compilation was stopped");
  // One error is enough: a missing tool fails every group alike.
  for (StringRef error : errors)
    if (!error.empty())
      return emitError(UnknownLoc::get(context), error);
  if (failed(object))
    return failure();
  variant.hostCode = std::move(*object);
  return success();
}

FailureOr<Variant> Emitter::emitVariant() {
  Variant variant{module, formGroups(kernels), "",
                  (kEntrySymbol + "." + chip).str()};
  if (failed(compileAll(variant)))
    return failure();
  return variant;
}

static KernelReport report(LLVM::LLVMFuncOp kernel, const KernelGroup &group) {
  KernelReport report = group.cubin.kernels.lookup(kernel.getName());
  report.arch = GpuTarget::of(kernel).name;
  report.sharedBytes +=
      kernel->getAttrOfType<IntegerAttr>(kSharedBytesAttrName).getInt();
  if (auto block = kernel->getAttrOfType<DenseI32ArrayAttr>(
          NVVM::NVVMDialect::getMaxntidAttrName()))
    report.threads = llvm::product_of(block.asArrayRef());
  StringRef ptx = StringRef(group.ptx)
                      .split(".entry " + report.name + "(")
                      .second.split(".entry ")
                      .first;
  report.tensorCoreInstructions =
      ptx.count("mma.sync.") + ptx.count("wgmma.mma_async.");
  return report;
}

/// Returns the file of an artifact.
static FailureOr<std::string> pack(MLIRContext *context,
                                   ArrayRef<Variant> variants) {
  SmallVector<StringRef> objects;
  SetVector<std::string, SmallVector<std::string>, llvm::StringSet<>> imports;
  for (const Variant &variant : variants) {
    auto undefined = check(context, findUndefinedSymbols(variant.hostCode));
    if (failed(undefined))
      return failure();
    imports.insert_range(*undefined);
    objects.push_back(variant.hostCode);
  }

  Unit unit;
  unit.code = std::make_unique<llvm::Module>("description", unit.context);
  ConstantData constants;
  if (failed(describe(variants, imports.getArrayRef(), *unit.code, constants)))
    return failure();
  FailureOr<std::string> description =
      check(context, compileForHost(*unit.code));
  if (failed(description))
    return failure();
  objects.push_back(*description);

  FailureOr<std::string> file = check(context, link(objects));
  if (succeeded(file)) {
    constants.appendTo(*file);
    seal(*file);
  }
  return file;
}

FailureOr<std::string> raddle::emitLlvm(ModuleOp module,
                                        const CompileOptions &options) {
  return runWithDeepStack(module.getContext(),
                          [&] { return Emitter(module, options).emitLlvm(); });
}

FailureOr<std::string> raddle::emitPtx(ModuleOp module,
                                       const CompileOptions &options) {
  return runWithDeepStack(module.getContext(),
                          [&] { return Emitter(module, options).emitPtx(); });
}

static FailureOr<Artifact> emitOnThisThread(ArrayRef<ModuleOp> modules,
                                            const CompileOptions &options) {
  SmallVector<Variant, 2> variants;
  Artifact artifact;
  for (ModuleOp module : modules) {
    FailureOr<Variant> variant = Emitter(module, options).emitVariant();
    if (failed(variant))
      return failure();
    for (const KernelGroup &group : variant->groups)
      for (LLVM::LLVMFuncOp kernel : group.kernels)
        artifact.kernels.push_back(report(kernel, group));
    variants.push_back(std::move(*variant));
  }
  FailureOr<std::string> file = pack(modules.front()->getContext(), variants);
  if (failed(file))
    return failure();
  artifact.bytes = std::move(*file);
  return artifact;
}

FailureOr<Artifact> raddle::emitArtifact(ArrayRef<ModuleOp> modules,
                                         const CompileOptions &options) {
  return runWithDeepStack(modules.front()->getContext(),
                          [&] { return emitOnThisThread(modules, options); });
}
