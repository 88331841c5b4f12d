//===- compile_from_cpp.cpp - Raddle inside another compiler --------------===//
//
// A framework keeps its own context, handlers, pass manager and options.
// CMakeLists.txt in this folder builds this.
//
//     ./compile_from_cpp saxpy.mlir saxpy.so
//
//===----------------------------------------------------------------------===//

#include "mlir/IR/Diagnostics.h"
#include "mlir/Parser/Parser.h"
#include "pipeline/Compiler.h"
#include "llvm/Support/CommandLine.h"

#include <fstream>

namespace cl = llvm::cl;

static cl::opt<std::string> input(cl::Positional, cl::Required,
                                  cl::desc("PROGRAM"));
static cl::opt<std::string> output(cl::Positional, cl::Required,
                                   cl::desc("ARTIFACT"));

/// Uses one stage alone, on a copy of the module.
static mlir::LogicalResult printStructured(mlir::ModuleOp module) {
  mlir::OwningOpRef<mlir::ModuleOp> copy = module.clone();
  mlir::PassManager passes(module.getContext());
  raddle::addStage(passes, raddle::Stage::Structurize, {});
  if (mlir::failed(passes.run(*copy)))
    return mlir::failure();
  copy->print(llvm::outs());
  return mlir::success();
}

int main(int argc, char **argv) {
  cl::ParseCommandLineOptions(argc, argv);
  mlir::DialectRegistry registry;
  raddle::registerDialects(registry);
  mlir::MLIRContext context(registry);
  mlir::ScopedDiagnosticHandler handler(
      &context, [](mlir::Diagnostic &diagnostic) {
        llvm::errs() << "my framework: " << diagnostic.getLocation() << ": "
                     << diagnostic << "\n";
      });

  auto module = mlir::parseSourceFile<mlir::ModuleOp>(input, &context);
  if (!module)
    return 1;
  mlir::FailureOr<raddle::Artifact> artifact =
      raddle::compile(*module, {.arch = "sm_80,sm_90"});
  if (mlir::failed(artifact) || mlir::failed(printStructured(*module)))
    return 1;
  for (const raddle::KernelReport &kernel : artifact->kernels)
    llvm::outs() << "// " << kernel.name << " takes " << kernel.registers
                 << " registers on " << kernel.arch << "\n";

  // raddleArtifactOpenBytes would take the bytes as they are.
  std::ofstream file(output, std::ios::binary);
  if (!(file << artifact->bytes).flush()) {
    llvm::errs() << "cannot write " << output << "\n";
    return 1;
  }
  return 0;
}
