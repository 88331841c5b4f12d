//===- Artifact.cpp - From lowered IR to text and artifacts ---------------===//
//
// 1. Each group of kernels goes through LLVM to PTX, and through ptxas.
// 2. The host code goes through LLVM to an object file.
// 3. A second object describes the program, holds its kernels and constants,
//    and defines whatever the first one left undefined as an import.
// 4. lld links the two.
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
#include "pipeline/Target/Backend.h"
#include "pipeline/Target/Description.h"
#include "pipeline/Target/Support.h"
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
  explicit Emitter(ModuleOp module);

  FailureOr<std::string> emitLlvm();
  FailureOr<std::string> emitPtx();
  FailureOr<Artifact> emitArtifact();

private:
  /// Each returns null after a diagnostic.
  std::unique_ptr<Unit> translateKernels(ArrayRef<LLVM::LLVMFuncOp> some);
  std::unique_ptr<Unit> translateHost() { return translate(module, "host"); }
  static std::unique_ptr<Unit> translate(ModuleOp part, StringRef name);

  /// Compiles the groups, and meanwhile the host code, which it returns.
  FailureOr<std::string> compileAll(MutableArrayRef<KernelGroup> groups);

  /// What goes wrong here is no fault of any line of the program.
  InFlightDiagnostic fail(StringRef message) {
    return emitError(UnknownLoc::get(module.getContext()), message);
  }

  template <typename T>
  FailureOr<T> check(llvm::Expected<T> result) {
    if (!result)
      return fail(llvm::toString(result.takeError()));
    return std::move(*result);
  }

  ModuleOp module;
  StringRef chip;
  SmallVector<LLVM::LLVMFuncOp> kernels;
  /// What kernels refer to: libdevice's functions and the shared memory.
  SmallVector<Operation *> declarations;
};
} // namespace

Emitter::Emitter(ModuleOp module)
    : module(module), chip(GpuTarget::of(module).chip) {
  assert(module->hasAttr(kEntryAttrName) && "raddle-target has not run");
  DialectRegistry registry;
  registerBuiltinDialectTranslation(registry);
  registerGPUDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
  module.getContext()->appendDialectRegistry(registry);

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
  OwningOpRef<ModuleOp> part =
      ModuleOp::create(UnknownLoc::get(module.getContext()));
  for (Operation *declaration : declarations)
    part->push_back(declaration->clone());
  for (LLVM::LLVMFuncOp kernel : some)
    part->push_back(kernel->clone());
  return translate(*part, "kernels");
}

FailureOr<std::string> Emitter::emitLlvm() {
  std::unique_ptr<Unit> device = translateKernels(kernels);
  std::unique_ptr<Unit> host = translateHost();
  if (!device || !host || failed(check(optimizeKernels(*device->code, chip))))
    return failure();
  return llvm::to_string(*device->code) + "\n" + llvm::to_string(*host->code);
}

static llvm::Expected<std::string> compileToPtx(Unit &unit, StringRef chip) {
  auto machine = optimizeKernels(*unit.code, chip);
  if (!machine)
    return machine.takeError();
  return emitCode(*unit.code, **machine, llvm::CodeGenFileType::AssemblyFile);
}

FailureOr<std::string> Emitter::emitPtx() {
  std::unique_ptr<Unit> device = translateKernels(kernels);
  if (!device)
    return failure();
  return check(compileToPtx(*device, chip));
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

static llvm::Error compileGroup(Unit &unit, StringRef chip,
                                KernelGroup &group) {
  if (llvm::Error error = compileToPtx(unit, chip).moveInto(group.ptx))
    return error;
  return assemble(group.ptx, chip).moveInto(group.cubin);
}

FailureOr<std::string>
Emitter::compileAll(MutableArrayRef<KernelGroup> groups) {
  SmallVector<std::string> errors(groups.size());
  llvm::DefaultThreadPool pool;
  for (size_t index = 0; index < groups.size(); ++index) {
    std::unique_ptr<Unit> unit = translateKernels(groups[index].kernels);
    if (!unit)
      return failure();
    pool.async([&, index, owned = unit.release()] {
      std::unique_ptr<Unit> unit(owned);
      errors[index] = llvm::toString(compileGroup(*unit, chip, groups[index]));
    });
  }
  std::unique_ptr<Unit> host = translateHost();
  if (!host)
    return failure();
  FailureOr<std::string> object = check(compileForHost(*host->code));
  pool.wait();

  // One error is enough: a missing tool fails every group alike.
  for (StringRef error : errors)
    if (!error.empty())
      return fail(error);
  return object;
}

static KernelReport report(LLVM::LLVMFuncOp kernel, const KernelGroup &group) {
  KernelReport report = group.cubin.kernels.lookup(kernel.getName());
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

FailureOr<Artifact> Emitter::emitArtifact() {
  SmallVector<KernelGroup> groups = formGroups(kernels);
  FailureOr<std::string> host = compileAll(groups);
  if (failed(host))
    return failure();

  auto imports = check(findUndefinedSymbols(*host));
  llvm::LLVMContext context;
  llvm::Module data("description", context);
  if (failed(imports) || failed(describe(module, groups, *imports, data)))
    return failure();
  FailureOr<std::string> description = check(compileForHost(data));
  if (failed(description))
    return failure();
  FailureOr<std::string> library = check(link({*host, *description}));
  if (failed(library))
    return failure();

  Artifact artifact{std::move(*library), {}};
  for (const KernelGroup &group : groups)
    for (LLVM::LLVMFuncOp kernel : group.kernels)
      artifact.kernels.push_back(report(kernel, group));
  return artifact;
}

FailureOr<std::string> raddle::emitLlvm(ModuleOp module) {
  return Emitter(module).emitLlvm();
}

FailureOr<std::string> raddle::emitPtx(ModuleOp module) {
  return Emitter(module).emitPtx();
}

FailureOr<Artifact> raddle::emitArtifact(ModuleOp module) {
  return Emitter(module).emitArtifact();
}
