//===- raddle-opt.cpp - Runs Raddle's passes and stages on IR -------------===//

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "pipeline/Pipeline.h"
#include "llvm/Support/thread.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  raddle::registerDialects(registry);
  raddle::registerPasses();
  mlir::registerTransformsPasses();

  int status = 0;
  llvm::thread(std::optional(raddle::kStackBytes), [&] {
    status = mlir::asMainReturnCode(
        mlir::MlirOptMain(argc, argv, "Raddle's pass driver\n", registry));
  }).join();
  return status;
}
