//===- Check.cpp - Apply the rules and report -----------------------------===//
//
// Needs:      nothing.
// Guarantees: the IR is unchanged; if the pass succeeds, every tensor can be
//             given a buffer.
// Refuses:    whatever breaks a rule of Rules.h, all in one run.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "pipeline/Check/Passes.h"
#include "pipeline/Check/Rules.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_CHECKLANGUAGEPASS
#define GEN_PASS_DEF_CHECKPRECONDITIONSPASS
#include "pipeline/Check/Passes.h.inc"
} // namespace raddle

void Report::add(Location loc, const Twine &fault, const Twine &remedy,
                 ArrayRef<Note> causes) {
  Location written = loc;
  while (auto inlined = dyn_cast<CallSiteLoc>(written))
    written = inlined.getCallee();
  if (!emitted.insert(llvm::formatv("{0} {1}", written, fault).str()).second)
    return;
  InFlightDiagnostic error = emitError(loc, fault);
  for (const Note &cause : causes)
    error.attachNote(cause.loc) << Twine(cause.text);
  error.attachNote(written) << remedy;
}

LogicalResult raddle::checkInlinable(ModuleOp module) {
  Report report;
  checkCalls(module, report);
  return success(report.empty());
}

namespace {
struct CheckLanguagePass
    : raddle::impl::CheckLanguagePassBase<CheckLanguagePass> {
  void runOnOperation() override {
    markAllAnalysesPreserved();
    Report report;
    checkLanguage(getOperation(), report);
    checkCalls(getOperation(), report);
    checkExternals(getOperation(), report);
    if (report.empty())
      return;
    checkBounds(getOperation(), report);
    checkMemorySpaces(getOperation(), report);
    // What a private function may do with foralls depends on its caller.
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (function.isPublic())
        (void)checkForalls(function);
    signalPassFailure();
  }
};

struct CheckPreconditionsPass
    : raddle::impl::CheckPreconditionsPassBase<CheckPreconditionsPass> {
  void runOnOperation() override {
    markAllAnalysesPreserved();
    Report report;
    for (auto *rule : {checkLanguage, checkCalls, checkExternals,
                       checkStructure, checkBounds, checkMemorySpaces})
      rule(getOperation(), report);
    if (failed(checkForalls(getOperation())) || !report.empty())
      signalPassFailure();
  }
};
} // namespace
