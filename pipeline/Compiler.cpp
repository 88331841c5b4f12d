//===- Compiler.cpp - From a module to an artifact ------------------------===//

#include "pipeline/Compiler.h"

#include "dialects/GpuTarget.h"
#include "pipeline/Limits/Limits.h"
#include "pipeline/Limits/OwnedModule.h"
#include "pipeline/Limits/Stack.h"
#include "llvm/ADT/StringSet.h"

using namespace mlir;
using namespace raddle;

llvm::Expected<SmallVector<std::string>> raddle::splitArchs(StringRef list) {
  auto known = llvm::map_range(
      GpuTarget::all(), [](const GpuTarget &target) { return target.name; });
  llvm::StringSet<> listed;
  for (StringRef name : llvm::split(list, ',')) {
    if (!GpuTarget::lookup(name.trim()))
      return llvm::createStringError("arch is '" + name + "', not one of " +
                                     llvm::join(known, ", "));
    listed.insert(name.trim());
  }
  SmallVector<std::string> names;
  for (StringRef name : known)
    if (listed.contains(name))
      names.emplace_back(name);
  return names;
}

static FailureOr<Artifact> compileOnThisThread(ModuleOp module,
                                               const CompileOptions &options) {
  MLIRContext *context = module.getContext();
  llvm::Expected<SmallVector<std::string>> archs = splitArchs(options.arch);
  if (!archs)
    return emitError(UnknownLoc::get(context), toString(archs.takeError()));
  // Before the copy, which recurses too.
  if (failed(limits::checkRegions(module)))
    return failure();
  DialectRegistry registry;
  registerDialects(registry);
  context->appendDialectRegistry(registry);

  SmallVector<OwnedModule> copies;
  SmallVector<ModuleOp> lowered;
  CompileOptions single = options;
  for (const std::string &arch : *archs) {
    single.arch = arch;
    lowered.push_back(*copies.emplace_back(module.clone()));
    if (failed(runStages(lowered.back(), Stage::Target, single)))
      return failure();
  }
  return emitArtifact(lowered, options);
}

FailureOr<Artifact> raddle::compile(ModuleOp module,
                                    const CompileOptions &options) {
  return runWithDeepStack(module.getContext(),
                          [&] { return compileOnThisThread(module, options); });
}
