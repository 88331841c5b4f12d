//===- Pipeline.cpp - The stages, in order --------------------------------===//

#include "pipeline/Pipeline.h"

#include "dialects/Raddle.h"
#include "mlir/IR/Verifier.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Pass/PassRegistry.h"
#include "pipeline/Bufferize/Passes.h"
#include "pipeline/Check/Passes.h"
#include "pipeline/Fuse/Passes.h"
#include "pipeline/Input/Passes.h"
#include "pipeline/Map/Passes.h"
#include "pipeline/Schedule/Passes.h"
#include "pipeline/Simplify/Passes.h"
#include "pipeline/Structurize/Passes.h"
#include "pipeline/Target/Passes.h"

using namespace mlir;
using namespace raddle;

namespace {
struct StageInfo {
  StringLiteral name;
  StringLiteral summary;
  void (*build)(OpPassManager &, const CompileOptions &);
};
} // namespace

template <void (*Build)(OpPassManager &)>
static void plain(OpPassManager &pm, const CompileOptions &) {
  Build(pm);
}

/// In the order of `Stage`.
static constexpr StageInfo kStages[] = {
    {"raddle-input", "Reduce the input language to one function",
     [](OpPassManager &pm, const CompileOptions &options) {
       buildInputPipeline(pm, options.entry);
     }},
    {"raddle-structurize", "Turn branches into structured control flow",
     plain<buildStructurizePipeline>},
    {"raddle-check", "Report all that later stages cannot take",
     plain<buildCheckPipeline>},
    {"raddle-fuse", "Group tensor work into kernels", plain<buildFusePipeline>},
    {"raddle-bufferize", "Give each tensor a buffer",
     plain<buildBufferizePipeline>},
    {"raddle-schedule", "Turn fusions into nests of foralls",
     plain<buildSchedulePipeline>},
    {"raddle-map", "Turn foralls into kernels and launches",
     plain<buildMapPipeline>},
    {"raddle-target", "Lower kernels and host code to LLVM",
     plain<buildTargetPipeline>},
};

void raddle::registerDialects(DialectRegistry &registry) {
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registry.insert<RaddleDialect>();
}

void raddle::registerPasses() {
  registerSimplifyPasses();
  registerInputPasses();
  registerStructurizePasses();
  registerCheckPasses();
  registerFusePasses();
  registerBufferizePasses();
  registerSchedulePasses();
  registerMapPasses();
  registerTargetPasses();
  for (const StageInfo &stage : kStages)
    PassPipelineRegistration<>(stage.name, stage.summary,
                               [&](OpPassManager &pm) { stage.build(pm, {}); });
}

LogicalResult raddle::runStages(ModuleOp module, Stage last,
                                const CompileOptions &options) {
  MLIRContext *context = module.getContext();
  context->loadDialect<RaddleDialect>();
  module->setAttr(kTargetAttrName, StringAttr::get(context, options.arch));

  if (failed(verify(module)))
    return failure();

  // Verifying after each pass would take as long as the passes.
  PassManager pm(context);
  pm.enableVerifier(false);
  for (const StageInfo &stage :
       ArrayRef(kStages).take_front(static_cast<size_t>(last) + 1))
    stage.build(pm, options);
  return success(succeeded(pm.run(module)) && succeeded(verify(module)));
}
