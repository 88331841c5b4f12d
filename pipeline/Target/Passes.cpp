//===- Passes.cpp - From kernels and launches to an artifact --------------===//

#include "pipeline/Target/Passes.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace raddle {
#define GEN_PASS_REGISTRATION
#include "pipeline/Target/Passes.h.inc"
} // namespace raddle

void raddle::registerTargetPasses() { registerRaddleTargetPasses(); }

void raddle::buildTargetPipeline(OpPassManager &pm) {
  pm.addPass(createAnnotateParametersPass());
  pm.addPass(createNumberChecksPass());
  pm.addPass(createMergeKernelsPass());
  pm.addPass(createExpandArithmeticPass());
  pm.addPass(createBatchReadsPass());
  pm.addPass(createLowerControlFlowPass());
  pm.addPass(createApplyAbiPass());
  pm.addPass(createConvertToLlvmPass());
}
