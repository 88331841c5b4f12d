//===- Passes.cpp - Refusing what later stages cannot take ----------------===//

#include "pipeline/Check/Passes.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace raddle {
#define GEN_PASS_REGISTRATION
#include "pipeline/Check/Passes.h.inc"
} // namespace raddle

void raddle::registerCheckPasses() { registerRaddleCheckPasses(); }

void raddle::buildCheckPipeline(OpPassManager &pm) {
  pm.addPass(createCheckPreconditionsPass());
}
