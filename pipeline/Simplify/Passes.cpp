//===- Passes.cpp - Clean-ups that several stages share -------------------===//

#include "pipeline/Simplify/Passes.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace raddle {
#define GEN_PASS_REGISTRATION
#include "pipeline/Simplify/Passes.h.inc"
} // namespace raddle

void raddle::registerSimplifyPasses() { registerRaddleSimplifyPasses(); }
