//===- raddle-emit.cpp - Runs only the last stage, for tests --------------===//
//
//     raddle-emit llvm|ptx|report|artifact < mapped.mlir
//
// The `raddle` command starts from tensors. This starts from hand-written
// kernels and launches, so that a test pins what Target and the runtime get.
//
//===----------------------------------------------------------------------===//

#include "dialects/Raddle.h"
#include "mlir/InitAllDialects.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Pass/PassManager.h"
#include "pipeline/Pipeline.h"
#include "pipeline/Target/Artifact.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SourceMgr.h"

using namespace mlir;
using namespace raddle;

static FailureOr<std::string> emit(ModuleOp module, StringRef what) {
  if (what == "llvm")
    return emitLlvm(module);
  if (what == "ptx")
    return emitPtx(module);
  FailureOr<Artifact> artifact = emitArtifact(module);
  if (failed(artifact))
    return failure();
  if (what == "artifact")
    return artifact->bytes;
  std::string text;
  for (const KernelReport &kernel : artifact->kernels)
    text += llvm::formatv(
        "{0}: threads {1}, registers {2}, stack {3}, spills {4}, shared {5}\n",
        kernel.name, kernel.threads, kernel.registers, kernel.stackBytes,
        kernel.spillStoreBytes + kernel.spillLoadBytes, kernel.sharedBytes);
  return text;
}

int main(int argc, char **argv) {
  if (argc != 2) {
    llvm::errs() << "usage: raddle-emit llvm|ptx|report|artifact < FILE\n";
    return 2;
  }
  DialectRegistry registry;
  registerAllDialects(registry);
  registry.insert<RaddleDialect>();
  MLIRContext context(registry);
  llvm::SourceMgr sources;
  SourceMgrDiagnosticHandler handler(sources, &context);
  OwningOpRef<ModuleOp> module =
      parseSourceFile<ModuleOp>("-", sources, &context);

  PassManager pm(&context);
  addStage(pm, Stage::Target, {});
  if (!module || failed(pm.run(*module)))
    return 1;
  FailureOr<std::string> output = emit(*module, argv[1]);
  llvm::outs() << output.value_or("");
  return failed(output);
}
