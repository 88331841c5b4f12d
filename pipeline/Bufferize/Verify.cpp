//===- Verify.cpp - Checks bufferization from outside ---------------------===//
//
// Translation validation: nothing here knows how places are decided, or why
// they should be right. It only compares what the two programs do
// (Rehearsal.h), so it covers destinations, copies, swaps and frees alike, on
// the paths that its inputs take.
//
//===----------------------------------------------------------------------===//

#include "dialects/Raddle.h"
#include "mlir/Pass/PassManager.h"
#include "pipeline/Bufferize/Passes.h"
#include "pipeline/Bufferize/Rehearsal.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::bufferize;

namespace raddle {
#define GEN_PASS_DEF_VERIFYBUFFERSPASS
#include "pipeline/Bufferize/Passes.h.inc"
} // namespace raddle

/// An undefined element may turn out to be anything.
static bool agrees(Element wanted, Element got) {
  return !wanted || wanted == got;
}

static LogicalResult compare(const Rehearsal &wanted, const Rehearsal &got,
                             func::FuncOp function) {
  for (const auto &[id, steps] : got.steps) {
    auto found = wanted.steps.find(id);
    if (found == wanted.steps.end())
      continue;
    for (auto [before, after] : llvm::zip(found->second, steps))
      if (!agrees(before.digest, after.digest))
        return emitError(after.fusion->getLoc(), "reads the wrong elements");
  }
  if (got.outcome == Rehearsal::Unsuitable)
    return emitError(function.getLoc(),
                     "fails on inputs that the program on tensors accepts");
  for (auto [index, before, after] :
       llvm::enumerate(wanted.results, got.results))
    if (!llvm::equal(before, after, agrees))
      return emitError(function.front().back().getLoc(), "result ")
             << index << " has the wrong elements";
  return success();
}

namespace {
struct VerifyBuffersPass
    : raddle::impl::VerifyBuffersPassBase<VerifyBuffersPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    createAssignBuffersPass()->getDependentDialects(registry);
  }

  LogicalResult verifyPair(func::FuncOp onTensors, func::FuncOp onBuffers) {
    Facts facts(onTensors);
    FusionFacts outputs;
    onTensors.walk([&](FusionOp fusion) {
      outputs[getId(fusion)] = llvm::map_to_vector(
          fusion.getYielded(), [&](Value value) { return facts.get(value); });
    });
    WalkResult matched = onBuffers.walk([&](FusionOp fusion) -> WalkResult {
      auto found = outputs.find(getId(fusion));
      if (getId(fusion) < 0 || found == outputs.end() ||
          found->second.size() != fusion.getOutputs().size())
        return emitError(fusion.getLoc(), "has no `id` that matches a fusion");
      return WalkResult::advance();
    });
    if (matched.wasInterrupted())
      return failure();

    bool isCovered = false;
    for (unsigned seed = 0; seed < numSamples; ++seed) {
      Rehearsal wanted = rehearse(onTensors, outputs, seed);
      if (wanted.outcome == Rehearsal::Faulty)
        return failure();
      if (wanted.outcome == Rehearsal::Unsuitable)
        continue;
      Rehearsal got = rehearse(onBuffers, outputs, seed);
      if (got.outcome == Rehearsal::Faulty ||
          failed(compare(wanted, got, onBuffers)))
        return failure();
      isCovered = true;
    }
    if (!isCovered)
      return emitError(onTensors.getLoc(),
                       "no input that was tried gets to the end");
    return success();
  }

  void runOnOperation() override {
    markAllAnalysesPreserved();
    bool hasPairs = false;
    for (func::FuncOp function : getOperation().getOps<func::FuncOp>()) {
      auto name = function->getAttrOfType<FlatSymbolRefAttr>("bufferizes");
      auto original =
          name ? getOperation().lookupSymbol<func::FuncOp>(name) : nullptr;
      hasPairs |= !!original;
      if (original && failed(verifyPair(original, function)))
        signalPassFailure();
    }
    if (hasPairs)
      return;

    OwningOpRef<ModuleOp> before = getOperation().clone();
    int64_t numFusions = 0;
    before->walk([&](FusionOp fusion) {
      fusion->setAttr(kFusionIdAttrName,
                      Builder(fusion).getI64IntegerAttr(numFusions++));
    });
    // A nested pipeline runs only on what is inside the op of its pass.
    ModuleOp after = before->clone();
    getOperation().push_back(after);
    OwningOpRef<ModuleOp> eraseAfter = after;
    OpPassManager pipeline(ModuleOp::getOperationName());
    pipeline.addPass(createAssignBuffersPass());
    if (failed(runPipeline(pipeline, after)))
      return signalPassFailure();
    for (auto [onTensors, onBuffers] : llvm::zip_equal(
             before->getOps<func::FuncOp>(), after.getOps<func::FuncOp>()))
      if (failed(verifyPair(onTensors, onBuffers)))
        signalPassFailure();
  }
};
} // namespace
