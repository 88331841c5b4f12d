//===- LiftBranches.cpp - Any CFG becomes scf -----------------------------===//
//
// Needs:      functions and scf.execute_region ops whose branches are `cf`'s.
// Guarantees: every region has one block. No branch, ub.unreachable,
//             scf.execute_region, poison tensor or choice of a whole tensor by
//             arith.select remains. No code but an assertion is duplicated.
// Refuses:    loops that nest beyond the limits.
// Method:     TidyBranches.cpp removes what is trivial, ScopeTree.cpp decides
//             where each block goes, and EmitScopes.cpp writes the result:
//
//   ^a: A; cond_br %p, ^c(%x), ^b       A
//   ^b: B; cond_br %q, ^c(%y), ^d(%z)   %at_c, %slot = if %p { true, %x }
//   ^c(%u): C; br ^d(%w)                  else { B; %q, select %q, %y, %z }
//   ^d(%v): D                           %v = if %at_c { C; %w } else { %slot }
//                                       D
//
// Like Bahmann, Reissmann, Jahre and Meyer ("Perfect Reconstructability of
// Control Flow from Demand Dependence Graphs", 2015) it adds selectors instead
// of copying blocks. Upstream's transformCFGToSCF, which follows that paper, is
// worse than quadratic, nests once for each early exit, and gives every target
// variables of its own, so that a loop carries poison tensors.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "pipeline/Limits/Limits.h"
#include "pipeline/Structurize/Branches.h"
#include "pipeline/Structurize/Passes.h"

using namespace mlir;
using namespace raddle;

namespace raddle {
#define GEN_PASS_DEF_LIFTBRANCHESPASS
#include "pipeline/Structurize/Passes.h.inc"
} // namespace raddle

Value raddle::createUndefined(OpBuilder &builder, Location loc, Type type,
                              Attribute memorySpace) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return ub::PoisonOp::create(builder, loc, type);
  SmallVector<Value> extents;
  if (!tensor.hasStaticShape())
    extents.assign(tensor.getNumDynamicDims(),
                   arith::ConstantIndexOp::create(builder, loc, 0));
  if (!memorySpace)
    return tensor::EmptyOp::create(builder, loc, tensor, extents);
  auto alloc =
      bufferization::AllocTensorOp::create(builder, loc, tensor, extents);
  alloc.setMemorySpaceAttr(memorySpace);
  return alloc;
}

Value raddle::createNot(OpBuilder &builder, Location loc, Value condition) {
  return builder.createOrFold<arith::XOrIOp>(
      loc, condition, arith::ConstantIntOp::create(builder, loc, 1, 1));
}

static LogicalResult lift(Region &region) {
  bool branches = region.getBlocks().size() > 1;
  for (Block &block : region) {
    Operation *end = block.getTerminator();
    branches |= isa<ub::UnreachableOp>(end);
    if (!isa<cf::BranchOp, cf::CondBranchOp, cf::SwitchOp, func::ReturnOp,
             scf::YieldOp, ub::UnreachableOp>(end))
      return emitError(end->getLoc()) << "the branch '" << end->getName()
                                      << "' is not in the input language";
  }
  if (branches) {
    tidyBranches(region);
    ScopeTree tree;
    if (failed(tree.build(region)))
      return failure();
    emitScopes(region, tree);
  }
  return success();
}

static void inlineRegion(RewriterBase &rewriter, scf::ExecuteRegionOp op) {
  Operation *yield = op.getRegion().front().getTerminator();
  rewriter.inlineBlockBefore(&op.getRegion().front(), op);
  rewriter.replaceOp(op, yield->getOperands());
  rewriter.eraseOp(yield);
}

static void lowerSelect(RewriterBase &rewriter, arith::SelectOp op) {
  auto yielding = [](Value value) {
    return [value](OpBuilder &builder, Location loc) {
      scf::YieldOp::create(builder, loc, value);
    };
  };
  rewriter.replaceOpWithNewOp<scf::IfOp>(op, op.getCondition(),
                                         yielding(op.getTrueValue()),
                                         yielding(op.getFalseValue()));
}

namespace {
struct LiftBranchesPass : raddle::impl::LiftBranchesPassBase<LiftBranchesPass> {
  void runOnOperation() override {
    IRRewriter rewriter(&getContext());
    WalkResult result = getOperation()->walk([&](Operation *op) {
      rewriter.setInsertionPoint(op);
      if (isa<func::FuncOp, scf::ExecuteRegionOp>(op)) {
        if (failed(lift(op->getRegion(0))))
          return WalkResult::interrupt();
        if (auto wrapper = dyn_cast<scf::ExecuteRegionOp>(op))
          inlineRegion(rewriter, wrapper);
      } else if (auto poison = dyn_cast<ub::PoisonOp>(op)) {
        if (isa<RankedTensorType>(poison.getType()))
          rewriter.replaceOp(
              op, createUndefined(rewriter, op->getLoc(), poison.getType()));
      } else if (auto select = dyn_cast<arith::SelectOp>(op)) {
        if (isa<TensorType>(select.getType()) &&
            select.getCondition().getType().isInteger(1))
          lowerSelect(rewriter, select);
      }
      return WalkResult::advance();
    });
    if (result.wasInterrupted() || failed(limits::checkRegions(getOperation())))
      signalPassFailure();
  }
};
} // namespace
