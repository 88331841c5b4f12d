//===- Passes.cpp - From foralls to kernels and launches ------------------===//

#include "pipeline/Map/Passes.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace raddle {
#define GEN_PASS_REGISTRATION
#include "pipeline/Map/Passes.h.inc"
} // namespace raddle

void raddle::registerMapPasses() { registerRaddleMapPasses(); }

void raddle::buildMapPipeline(OpPassManager &pm) {
  pm.addPass(createElectLeadersPass());
  pm.addPass(createStopFailedLoopsPass());
  pm.addPass(createPlaceTemporariesPass());
  pm.addPass(createPlaceBarriersPass());
  pm.addPass(createDistributeForallsPass());
  pm.addPass(createOutlineKernelsPass());
  pm.addPass(createPlanMemoryPass());
}
