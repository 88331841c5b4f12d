//===- Passes.cpp - From fusions to nests of foralls ----------------------===//

#include "pipeline/Schedule/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "pipeline/Simplify/Passes.h"

using namespace mlir;

namespace raddle {
#define GEN_PASS_REGISTRATION
#include "pipeline/Schedule/Passes.h.inc"
} // namespace raddle

void raddle::registerSchedulePasses() { registerRaddleSchedulePasses(); }

void raddle::buildSchedulePipeline(OpPassManager &pm) {
  pm.addPass(createLowerCopiesPass());
  pm.addPass(createAssignMappingPass());
  pm.addPass(createOffloadScalarCodePass());
  pm.addPass(createScheduleFusionsPass());
  pm.addPass(createSimplifyPass());
}
