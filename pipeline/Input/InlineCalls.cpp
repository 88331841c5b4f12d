//===- InlineCalls.cpp - One function remains -----------------------------===//
//
// Needs:      no recursion and no call without a body (raddle-check-language).
// Guarantees: no call and no private function. An inlined op's location names
//             its own line, then the call's.
// Method:     clone callees into the entry from the top down, so the work is
//             that of writing the result. Upstream's inliner is not used: it
//             canonicalizes, and leaves callees of several blocks inside
//             scf.for.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"
#include "pipeline/Check/Passes.h"
#include "pipeline/Input/Passes.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_INLINECALLSPASS
#include "pipeline/Input/Passes.h.inc"
} // namespace raddle

/// Replaces `call` by the body of `callee`, whose own calls join `worklist`.
static void inlineCall(func::CallOp call, func::FuncOp callee,
                       SmallVectorImpl<func::CallOp> &worklist) {
  IRRewriter rewriter(call);
  auto wrapper = scf::ExecuteRegionOp::create(rewriter, call.getLoc(),
                                              call.getResultTypes());
  Region &body = wrapper.getRegion();
  IRMapping mapping;
  mapping.map(callee.getArguments(), call.getOperands());
  callee.getBody().cloneInto(&body, mapping);

  body.walk([&](Operation *op) {
    op->setLoc(CallSiteLoc::get(op->getLoc(), call.getLoc()));
    if (auto nested = dyn_cast<func::CallOp>(op))
      worklist.push_back(nested);
    if (isa<func::ReturnOp>(op)) {
      rewriter.setInsertionPoint(op);
      rewriter.replaceOpWithNewOp<scf::YieldOp>(op, op->getOperands());
    }
  });

  auto yield = dyn_cast<scf::YieldOp>(body.front().back());
  if (!yield || !body.hasOneBlock())
    return rewriter.replaceOp(call, wrapper);
  rewriter.inlineBlockBefore(&body.front(), call);
  rewriter.replaceOp(call, yield.getOperands());
  rewriter.eraseOp(yield);
  rewriter.eraseOp(wrapper);
}

namespace {
struct InlineCallsPass : raddle::impl::InlineCallsPassBase<InlineCallsPass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (failed(checkInlinable(module)))
      return signalPassFailure();

    SmallVector<func::CallOp> worklist;
    SmallVector<func::FuncOp> callees;
    for (auto function : module.getOps<func::FuncOp>()) {
      if (function.isPublic())
        function.walk([&](func::CallOp call) { worklist.push_back(call); });
      else
        callees.push_back(function);
    }

    SymbolTable symbols(module);
    while (!worklist.empty()) {
      func::CallOp call = worklist.pop_back_val();
      inlineCall(call, symbols.lookup<func::FuncOp>(call.getCallee()),
                 worklist);
    }
    for (func::FuncOp callee : callees)
      callee.erase();
  }
};
} // namespace
