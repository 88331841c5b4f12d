//===- Passes.cpp - From the input language to one function ---------------===//

#include "pipeline/Input/Passes.h"

#include "mlir/Pass/PassManager.h"

using namespace mlir;

namespace raddle {
#define GEN_PASS_REGISTRATION
#include "pipeline/Input/Passes.h.inc"
} // namespace raddle

void raddle::registerInputPasses() { registerRaddleInputPasses(); }

void raddle::buildInputPipeline(OpPassManager &pm, StringRef entry) {}
