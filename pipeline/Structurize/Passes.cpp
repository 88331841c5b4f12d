//===- Passes.cpp - From branches to structured control flow --------------===//

#include "pipeline/Structurize/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "pipeline/Simplify/Passes.h"

using namespace mlir;

namespace raddle {
#define GEN_PASS_REGISTRATION
#include "pipeline/Structurize/Passes.h.inc"
} // namespace raddle

void raddle::registerStructurizePasses() { registerRaddleStructurizePasses(); }

void raddle::buildStructurizePipeline(OpPassManager &pm) {
  pm.addPass(createLiftBranchesPass());
  pm.addPass(createSimplifyPass());
  pm.addPass(createRotateLoopsPass());
  pm.addPass(createCountLoopsPass());
  pm.addPass(createExpandBodiesPass());
  pm.addPass(createParallelizeLoopsPass());
}
