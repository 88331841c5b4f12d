//===- LowerControlFlow.cpp - From scf to cf, in linear time --------------===//
//
// Lowering an op splits its block, which moves the ops after it, and inlines
// its regions, which moves their blocks. So the ops of a block are taken last
// to first, and each before those inside it: then everything moves once.
//
//===----------------------------------------------------------------------===//

#include "dialects/Raddle.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/Iterators.h"
#include "pipeline/Target/Passes.h"
#include "pipeline/Target/Support.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::target;

namespace raddle {
#define GEN_PASS_DEF_LOWERCONTROLFLOWPASS
#include "pipeline/Target/Passes.h.inc"
} // namespace raddle

namespace {
/// Upstream's pattern switches on the low 32 bits only.
struct LowerIndexSwitch : OpRewritePattern<scf::IndexSwitchOp> {
  using Base::Base;

  LogicalResult matchAndRewrite(scf::IndexSwitchOp op,
                                PatternRewriter &rewriter) const override {
    Location loc = op.getLoc();
    Block *before = op->getBlock();
    Block *after = rewriter.splitBlock(before, op->getIterator());
    for (Type type : op.getResultTypes())
      after->addArgument(type, loc);

    auto inlineCase = [&](Region &region) {
      Block *block = &region.front();
      Operation *yield = block->getTerminator();
      rewriter.setInsertionPoint(yield);
      rewriter.replaceOpWithNewOp<cf::BranchOp>(yield, after,
                                                yield->getOperands());
      rewriter.inlineRegionBefore(region, after);
      return block;
    };
    SmallVector<Block *> cases =
        llvm::map_to_vector(op.getCaseRegions(), inlineCase);
    Block *otherwise = inlineCase(op.getDefaultRegion());
    SmallVector<APInt> values = llvm::map_to_vector(
        op.getCases(), [](int64_t value) { return APInt(64, value); });

    rewriter.setInsertionPointToEnd(before);
    Value flag = arith::IndexCastOp::create(rewriter, loc,
                                            rewriter.getI64Type(), op.getArg());
    cf::SwitchOp::create(rewriter, loc, flag, otherwise, ValueRange(), values,
                         cases, SmallVector<ValueRange>(cases.size()));
    rewriter.replaceOp(op, after->getArguments());
    return success();
  }
};

struct LowerControlFlow
    : raddle::impl::LowerControlFlowPassBase<LowerControlFlow> {
  void runOnOperation() override;
};
} // namespace

/// The host goes through the bodies one after another.
static void inlineBodies(ConditionalOp conditional) {
  ImplicitLocOpBuilder builder(conditional.getLoc(), conditional);
  OpenOp::create(builder, conditional.getKind(), conditional.getNumRegions(),
                 conditional.getSelector(), conditional.getSignal());
  for (Region &body : conditional.getBodies()) {
    body.front().getTerminator()->erase();
    conditional->getBlock()->getOperations().splice(
        conditional->getIterator(), body.front().getOperations());
    EndBodyOp::create(builder);
  }
  conditional.erase();
}

void LowerControlFlow::runOnOperation() {
  getOperation()->walk(inlineBodies);
  SmallVector<Operation *> ops;
  getOperation()->walk<WalkOrder::PreOrder, ReverseIterator>(
      [&](Operation *op) {
        if (isa<scf::ForOp, scf::WhileOp, scf::IfOp, scf::IndexSwitchOp,
                scf::ExecuteRegionOp>(op))
          ops.push_back(op);
      });
  RewritePatternSet patterns(&getContext());
  populateSCFToControlFlowConversionPatterns(patterns);
  patterns.add<LowerIndexSwitch>(&getContext(), /*benefit=*/10);
  applyOnce(ops, std::move(patterns));
}
