//===- Passes.cpp - From tensors to buffers -------------------------------===//

#include "pipeline/Bufferize/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "pipeline/Simplify/Passes.h"

using namespace mlir;

namespace raddle {
#define GEN_PASS_REGISTRATION
#include "pipeline/Bufferize/Passes.h.inc"
} // namespace raddle

void raddle::registerBufferizePasses() { registerRaddleBufferizePasses(); }

void raddle::buildBufferizePipeline(OpPassManager &pm) {
  pm.addPass(createAssignBuffersPass());
  pm.addPass(createSimplifyPass());
}
