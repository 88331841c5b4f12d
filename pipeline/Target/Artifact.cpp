//===- Artifact.cpp - From lowered IR to text and artifacts ---------------===//
//
//     kernels, in groups -- LLVM -- PTX -- ptxas -- cubins --+
//                                                            +-- description
//                                                            --+
//     host code -- LLVM -- object -- its undefined symbols --+ |
//                            +------------------------------------------ lld
//                            --+
//
// The groups and the host code are compiled in parallel.
//
//===----------------------------------------------------------------------===//

#include "pipeline/Target/Artifact.h"

#include "dialects/GpuTarget.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/IR/Threading.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/GPU/GPUToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "pipeline/Target/Backend.h"
#include "pipeline/Target/Description.h"
#include "pipeline/Target/Support.h"
#include "llvm/Support/ScopedPrinter.h"

#include <atomic>

using namespace mlir;
using namespace raddle;

namespace {
/// What the emitters have in common.
class Emitter {
public:
  explicit Emitter(ModuleOp module);

  FailureOr<std::string> emitLlvm();
  FailureOr<std::string> emitPtx(ArrayRef<LLVM::LLVMFuncOp> some);
  FailureOr<Artifact> emitArtifact();

  SmallVector<LLVM::LLVMFuncOp> kernels;

private:
  /// Returns some kernels as optimized LLVM IR, or else as PTX.
  FailureOr<std::string> compile(ArrayRef<LLVM::LLVMFuncOp> some, bool toPtx);
  LogicalResult compileGroup(KernelGroup &group,
                             std::vector<KernelReport> &reports);
  FailureOr<std::string> compileHost();

  /// Reports the first error only: a missing tool fails every group alike.
  template <typename T>
  FailureOr<T> check(llvm::Expected<T> result) {
    if (result)
      return std::move(*result);
    std::string message = llvm::toString(result.takeError());
    if (!reported.exchange(true))
      emitError(module.getLoc(), message);
    return failure();
  }

  ModuleOp module;
  StringRef chip;
  /// What kernels refer to: libdevice's functions and the shared memory.
  SmallVector<Operation *> declarations;
  std::atomic<bool> reported = false;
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

FailureOr<std::string> Emitter::compile(ArrayRef<LLVM::LLVMFuncOp> some,
                                        bool toPtx) {
  OwningOpRef<ModuleOp> part =
      ModuleOp::create(UnknownLoc::get(module.getContext()));
  for (Operation *declaration : declarations)
    part->push_back(declaration->clone());
  for (LLVM::LLVMFuncOp kernel : some)
    part->push_back(kernel->clone());

  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> code =
      translateModuleToLLVMIR(*part, context, "kernels");
  if (!code)
    return failure();
  auto machine = check(optimizeKernels(*code, chip));
  if (failed(machine))
    return failure();
  if (!toPtx)
    return llvm::to_string(*code);
  return check(emitCode(*code, **machine, llvm::CodeGenFileType::AssemblyFile));
}

FailureOr<std::string> Emitter::emitLlvm() {
  FailureOr<std::string> device = compile(kernels, /*toPtx=*/false);
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> host =
      translateModuleToLLVMIR(module, context, "host");
  if (failed(device) || !host)
    return failure();
  return *device + "\n" + llvm::to_string(*host);
}

FailureOr<std::string> Emitter::emitPtx(ArrayRef<LLVM::LLVMFuncOp> some) {
  return compile(some, /*toPtx=*/true);
}

FailureOr<std::string> Emitter::compileHost() {
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> code =
      translateModuleToLLVMIR(module, context, "host");
  if (!code)
    return failure();
  return check(compileForHost(*code));
}

LogicalResult Emitter::compileGroup(KernelGroup &group,
                                    std::vector<KernelReport> &reports) {
  FailureOr<std::string> ptx = emitPtx(group.kernels);
  if (failed(ptx))
    return failure();
  FailureOr<Cubin> cubin = check(assemble(*ptx, chip));
  if (failed(cubin))
    return failure();
  group.ptx = std::move(*ptx);
  group.cubin = std::move(cubin->bytes);

  for (LLVM::LLVMFuncOp kernel : group.kernels) {
    KernelReport &report =
        reports.emplace_back(cubin->kernels.lookup(kernel.getName()));
    report.sharedBytes +=
        kernel->getAttrOfType<IntegerAttr>(kSharedBytesAttrName).getInt();
    if (auto block = kernel->getAttrOfType<DenseI32ArrayAttr>(
            NVVM::NVVMDialect::getMaxntidAttrName()))
      report.threads = llvm::product_of(block.asArrayRef());
  }
  return success();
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

FailureOr<Artifact> Emitter::emitArtifact() {
  SmallVector<KernelGroup> groups = formGroups(kernels);
  SmallVector<std::vector<KernelReport>> reports(groups.size());
  FailureOr<std::string> host;
  if (failed(failableParallelForEachN(module.getContext(), 0, groups.size() + 1,
                                      [&](size_t job) -> LogicalResult {
                                        if (job == 0)
                                          return host = compileHost();
                                        return compileGroup(groups[job - 1],
                                                            reports[job - 1]);
                                      })))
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
  for (std::vector<KernelReport> &some : reports)
    llvm::append_range(artifact.kernels, some);
  return artifact;
}

FailureOr<std::string> raddle::emitLlvm(ModuleOp module) {
  return Emitter(module).emitLlvm();
}

FailureOr<std::string> raddle::emitPtx(ModuleOp module) {
  Emitter emitter(module);
  return emitter.emitPtx(emitter.kernels);
}

FailureOr<Artifact> raddle::emitArtifact(ModuleOp module) {
  return Emitter(module).emitArtifact();
}
