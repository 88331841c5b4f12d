//===- Pipeline.cpp - The passes, in order --------------------------------===//

#include "pipeline/Pipeline.h"

#include "dialects/Raddle.h"
#include "mlir/IR/Verifier.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "pipeline/Bufferize/Passes.h"
#include "pipeline/Check/Passes.h"
#include "pipeline/External/Passes.h"
#include "pipeline/Fuse/Passes.h"
#include "pipeline/Input/Passes.h"
#include "pipeline/Limits/Limits.h"
#include "pipeline/Limits/Stack.h"
#include "pipeline/Map/Passes.h"
#include "pipeline/Schedule/Passes.h"
#include "pipeline/Simplify/Passes.h"
#include "pipeline/Structurize/Passes.h"
#include "pipeline/Target/Passes.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_REGISTRATION
#include "pipeline/Simplify/Passes.h.inc"
#define GEN_PASS_REGISTRATION
#include "pipeline/External/Passes.h.inc"
#define GEN_PASS_REGISTRATION
#include "pipeline/Input/Passes.h.inc"
#define GEN_PASS_REGISTRATION
#include "pipeline/Structurize/Passes.h.inc"
#define GEN_PASS_REGISTRATION
#include "pipeline/Check/Passes.h.inc"
#define GEN_PASS_REGISTRATION
#include "pipeline/Fuse/Passes.h.inc"
#define GEN_PASS_REGISTRATION
#include "pipeline/Bufferize/Passes.h.inc"
#define GEN_PASS_REGISTRATION
#include "pipeline/Schedule/Passes.h.inc"
#define GEN_PASS_REGISTRATION
#include "pipeline/Map/Passes.h.inc"
#define GEN_PASS_REGISTRATION
#include "pipeline/Target/Passes.h.inc"
} // namespace raddle

void raddle::addStage(OpPassManager &pm, Stage stage,
                      const CompileOptions &options) {
  switch (stage) {
  case Stage::Input:
    pm.addPass(createSelectEntryPass({options.entry}));
    pm.addPass(createCheckLanguagePass());
    pm.addPass(createOrderGraphsPass());
    pm.addPass(createFindExternalsPass());
    pm.addPass(createLowerTosaPass());
    // Before inlining, which may take affine ops out of their scope.
    pm.addPass(createLowerToCorePass());
    pm.addPass(createInlineCallsPass());
    return;
  case Stage::Structurize:
    pm.addPass(createLiftBranchesPass());
    pm.addPass(createSimplifyPass());
    pm.addPass(createRotateLoopsPass());
    pm.addPass(createCountLoopsPass());
    pm.addPass(createExpandBodiesPass());
    pm.addPass(createParallelizeLoopsPass());
    return;
  case Stage::Check:
    pm.addPass(createCheckPreconditionsPass());
    return;
  case Stage::Fuse: {
    OpPassManager &function = pm.nest<func::FuncOp>();
    function.addPass(createExpandTensorOpsPass());
    function.addPass(createFindScansPass());
    function.addPass(createNormalizeGenericsPass());
    function.addPass(createInsertChecksPass());
    function.addPass(createSimplifyPass());
    function.addPass(createFoldFactsPass());
    function.addPass(createNarrowOperandsPass());
    function.addPass(createRelaxSoftmaxPass());
    function.addPass(createSinkLoopsPass());
    function.addPass(createWidenStencilsPass());
    function.addPass(createPackOperandsPass());
    function.addPass(createFormFusionsPass());
    function.addPass(createRearrangeConstantsPass());
    function.addPass(createVersionFewRowsPass());
    function.addPass(createWrapExternalsPass());
    function.addPass(createSimplifyPass());
    return;
  }
  case Stage::Bufferize:
    pm.addPass(createAssignBuffersPass());
    pm.addPass(createSimplifyPass());
    return;
  case Stage::Schedule:
    pm.addPass(createUnwrapExternalsPass());
    // A forall is mapped by the sizes of its fusions, its copies among them.
    pm.addPass(createLowerCopiesPass());
    pm.addPass(createAssignMappingPass());
    pm.addPass(createOffloadScalarCodePass());
    // Again, for the copies of the host that have just moved into kernels.
    pm.addPass(createLowerCopiesPass());
    if (!options.hostControl)
      pm.addPass(createBoundExtentsPass());
    pm.addPass(options.trial ? createScheduleFusionsPass(*options.trial)
                             : createScheduleFusionsPass(
                                   ScheduleFusionsPassOptions{options.tuning}));
    pm.addPass(createSimplifyPass());
    pm.addPass(createNarrowDivisionsPass());
    return;
  case Stage::Map:
    pm.addPass(createElectLeadersPass());
    pm.addPass(createPlaceTemporariesPass());
    pm.addPass(createPlaceBarriersPass());
    pm.addPass(createCallRollsPass());
    pm.addPass(createDistributeForallsPass());
    pm.addPass(createInvertDivisorsPass());
    pm.addPass(createOutlineKernelsPass());
    pm.addPass(createKeepOnDevicePass({options.hostControl}));
    if (!options.hostControl)
      pm.addPass(createOverlapLaunchesPass());
    pm.addPass(createPlanMemoryPass());
    return;
  case Stage::Target:
    pm.addPass(createAnnotateParametersPass());
    pm.addPass(createNumberChecksPass());
    pm.addPass(createMergeKernelsPass());
    pm.addPass(createExpandArithmeticPass());
    pm.addPass(createBatchReadsPass());
    pm.addPass(createLowerControlFlowPass());
    pm.addPass(createApplyAbiPass());
    pm.addPass(createConvertToLlvmPass());
    return;
  }
}

void raddle::registerDialects(DialectRegistry &registry) {
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registry.insert<RaddleDialect>();
}

void raddle::registerPasses() {
  registerRaddleSimplifyPasses();
  registerRaddleExternalPasses();
  registerRaddleInputPasses();
  registerRaddleStructurizePasses();
  registerRaddleCheckPasses();
  registerRaddleFusePasses();
  registerRaddleBufferizePasses();
  registerRaddleSchedulePasses();
  registerRaddleMapPasses();
  registerRaddleTargetPasses();

  auto registerStage = [](Stage stage, StringRef name, StringRef summary) {
    PassPipelineRegistration<>(
        name, summary, [stage](OpPassManager &pm) { addStage(pm, stage, {}); });
  };
  registerStage(Stage::Input, "raddle-input",
                "Reduce the input language to one function");
  registerStage(Stage::Structurize, "raddle-structurize",
                "Turn branches into structured control flow");
  registerStage(Stage::Check, "raddle-check",
                "Report all that later stages cannot take");
  registerStage(Stage::Fuse, "raddle-fuse", "Group tensor work into kernels");
  registerStage(Stage::Bufferize, "raddle-bufferize",
                "Give each tensor a buffer");
  registerStage(Stage::Schedule, "raddle-schedule",
                "Turn fusions into nests of foralls");
  registerStage(Stage::Map, "raddle-map",
                "Turn foralls into kernels and launches");
  registerStage(Stage::Target, "raddle-target",
                "Lower kernels and host code to LLVM");
}

namespace {
struct StopIfAskedPass : PassWrapper<StopIfAskedPass, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(StopIfAskedPass)

  explicit StopIfAskedPass(const std::atomic<bool> &stop) : stop(stop) {}

  void runOnOperation() override {
    markAllAnalysesPreserved();
    if (!stop)
      return;
    emitError(UnknownLoc::get(&getContext()), "the compilation was stopped");
    signalPassFailure();
  }

  const std::atomic<bool> &stop;
};
} // namespace

static LogicalResult runOnThisThread(ModuleOp module, Stage last,
                                     const CompileOptions &options) {
  MLIRContext *context = module.getContext();
  context->loadDialect<RaddleDialect>();
  module->setAttr(kTargetAttrName, StringAttr::get(context, options.arch));
  if (options.tf32)
    module->setAttr(kTf32AttrName, UnitAttr::get(context));

  if (failed(limits::checkNesting(module)) || failed(verify(module)))
    return failure();

  // Verifying after each pass would take as long as the passes.
  PassManager pm(context);
  pm.enableVerifier(false);
  for (int stage = 0; stage <= static_cast<int>(last); ++stage) {
    addStage(pm, static_cast<Stage>(stage), options);
    if (options.stop)
      pm.addPass(std::make_unique<StopIfAskedPass>(*options.stop));
  }
  return success(succeeded(pm.run(module)) && succeeded(verify(module)));
}

LogicalResult raddle::runStages(ModuleOp module, Stage last,
                                const CompileOptions &options) {
  return runWithDeepStack(module.getContext(), [&] {
    return runOnThisThread(module, last, options);
  });
}
