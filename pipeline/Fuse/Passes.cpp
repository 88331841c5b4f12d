//===- Passes.cpp - Grouping tensor work into kernels ---------------------===//

#include "pipeline/Fuse/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "pipeline/Simplify/Passes.h"

using namespace mlir;

namespace raddle {
#define GEN_PASS_REGISTRATION
#include "pipeline/Fuse/Passes.h.inc"
} // namespace raddle

void raddle::registerFusePasses() { registerRaddleFusePasses(); }

void raddle::buildFusePipeline(OpPassManager &pm) {
  OpPassManager &function = pm.nest<func::FuncOp>();
  function.addPass(createExpandTensorOpsPass());
  function.addPass(createNormalizeGenericsPass());
  function.addPass(createInsertChecksPass());
  function.addPass(createSimplifyPass());
  function.addPass(createFoldFactsPass());
  function.addPass(createSimplifyPass());
  function.addPass(createRelaxSoftmaxPass());
  function.addPass(createSinkLoopsPass());
  function.addPass(createWidenStencilsPass());
  function.addPass(createFormFusionsPass());
  function.addPass(createSimplifyPass());
}
