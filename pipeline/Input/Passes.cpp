//===- Passes.cpp - From the input language to one function ---------------===//

#include "pipeline/Input/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "pipeline/Check/Passes.h"

using namespace mlir;

namespace raddle {
#define GEN_PASS_REGISTRATION
#include "pipeline/Input/Passes.h.inc"
} // namespace raddle

void raddle::registerInputPasses() { registerRaddleInputPasses(); }

void raddle::buildInputPipeline(OpPassManager &pm, StringRef entry) {
  pm.addPass(createSelectEntryPass({entry.str()}));
  pm.addPass(createCheckLanguagePass());
  pm.addPass(createOrderGraphsPass());
  pm.addPass(createLowerTosaPass());
  // Before inlining, which may take affine ops out of their scope.
  pm.addPass(createLowerToCorePass());
  pm.addPass(createInlineCallsPass());
}
