//===- LoopBuffers.cpp - Spares loops an allocation and a copy ------------===//
//
// A loop that computes the new value beside the old one comes out of placement
// as
//
//   %a = alloc; copy %x to %a
//   for iter_args(%old = %a) { %new = alloc; step(%old, %new); yield %new }
//
// and leaves as
//
//   %a = alloc; %b = alloc; if (no trips) copy %x to %a
//   for iter_args(%old = %a, %new = %b) {
//     step(first trip ? %x : %old, %new); yield %new, %old
//   }
//
//===----------------------------------------------------------------------===//

#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/PatternMatch.h"
#include "pipeline/Analysis/InPlace.h"
#include "pipeline/Bufferize/Placement.h"
#include "pipeline/Bufferize/Timeline.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::bufferize;
using bufferization::AllocTensorOp;
using bufferization::MaterializeInDestinationOp;

Value bufferize::skipCasts(Value tensor) {
  while (auto cast = tensor.getDefiningOp<tensor::CastOp>())
    tensor = cast.getSource();
  return tensor;
}

/// Returns the uses of `tensor` and of its casts, and of its slices if asked.
static SmallVector<OpOperand *> getUses(Value tensor, bool throughSlices) {
  SmallVector<OpOperand *> uses;
  for (SmallVector<Value> names{tensor}; !names.empty();) {
    for (OpOperand &use : names.pop_back_val().getUses()) {
      Operation *user = use.getOwner();
      if (isa<tensor::CastOp>(user) ||
          (throughSlices && isa<tensor::ExtractSliceOp>(user)))
        names.push_back(user->getResult(0));
      else
        uses.push_back(&use);
    }
  }
  return uses;
}

static bool isRead(OpOperand *use) {
  auto update = dyn_cast<DestinationStyleOpInterface>(use->getOwner());
  return update ? !update.isDpsInit(use)
                : isa<tensor::DimOp, tensor::ExtractOp>(use->getOwner());
}

static Value castTo(OpBuilder &builder, Value tensor, Type type) {
  return builder.createOrFold<tensor::CastOp>(tensor.getLoc(), type, tensor);
}

/// Has the first trip read the read-only argument that `carried` is a copy of.
static void deferFirstCopy(scf::ForOp loop, BlockArgument carried,
                           Placement &placement) {
  Value first = skipCasts(loop.getTiedLoopInit(carried)->get());
  SmallVector<OpOperand *> uses = getUses(first, /*throughSlices=*/false);
  llvm::erase(uses, loop.getTiedLoopInit(carried));
  auto copy = uses.size() == 1
                  ? dyn_cast<MaterializeInDestinationOp>(uses[0]->getOwner())
                  : nullptr;
  if (!copy || isRead(uses[0]) || !first.getDefiningOp<AllocTensorOp>() ||
      copy->getBlock() != loop->getBlock() ||
      !llvm::all_of(getUses(carried, /*throughSlices=*/true), isRead))
    return;
  auto source = dyn_cast<BlockArgument>(skipCasts(copy.getSource()));
  auto function = loop->getParentOfType<func::FuncOp>();
  if (!source || source.getOwner() != &function.front() ||
      isWritableArgument(function, source.getArgNumber()))
    return;

  ImplicitLocOpBuilder builder(loop.getLoc(), loop);
  Value isIdle =
      arith::CmpIOp::create(builder,
                            loop.getUnsignedCmp() ? arith::CmpIPredicate::uge
                                                  : arith::CmpIPredicate::sge,
                            loop.getLowerBound(), loop.getUpperBound());
  copy->moveBefore(
      scf::IfOp::create(builder, isIdle, /*withElseRegion=*/false).thenYield());

  builder.setInsertionPointToStart(loop.getBody());
  Value isFirst =
      arith::CmpIOp::create(builder, arith::CmpIPredicate::eq,
                            loop.getInductionVar(), loop.getLowerBound());
  auto choice = scf::IfOp::create(builder, carried.getType(), isFirst,
                                  /*withElseRegion=*/true);
  carried.replaceAllUsesWith(choice.getResult(0));
  builder.setInsertionPointToStart(choice.thenBlock());
  scf::YieldOp::create(builder, castTo(builder, source, carried.getType()));
  builder.setInsertionPointToStart(choice.elseBlock());
  scf::YieldOp::create(builder, carried);
  placement.borrowed[choice.getResult(0)] = true;
}

/// Returns the argument that a trip lets go of when the one at `position` gets
/// a new buffer and each passes its own on, if they all keep one shape.
static BlockArgument findReleased(scf::ForOp loop, unsigned position,
                                  const Placement &placement) {
  for (size_t step = 0; step < loop.getNumRegionIterArgs(); ++step) {
    BlockArgument carried = loop.getRegionIterArgs()[position];
    SmallVector<OpOperand *> passes = getUses(carried, /*throughSlices=*/false);
    llvm::erase_if(passes, [&](OpOperand *use) {
      Operation *user = use->getOwner();
      return isa<scf::YieldOp>(user) && isBranch(user->getParentOp())
                 ? placement.borrowed.contains(
                       user->getParentOp()->getResult(use->getOperandNumber()))
                 : !isa<scf::YieldOp, scf::ForOp, scf::WhileOp>(user);
    });
    if (!placement.steady.contains(carried))
      break;
    if (passes.empty())
      return carried;
    if (passes.front()->getOwner() != loop.getBody()->getTerminator())
      break;
    position = passes.front()->getOperandNumber();
  }
  return {};
}

static void addSpareBuffers(scf::ForOp loop, const Placement &placement) {
  SmallVector<Value> spares, released;
  for (auto [position, yielded] : llvm::enumerate(loop.getYieldedValues())) {
    auto alloc = skipCasts(yielded).getDefiningOp<AllocTensorOp>();
    if (!alloc || alloc->getBlock() != loop.getBody() ||
        !llvm::all_of(alloc->getOperands(), [&](Value size) {
          return loop.isDefinedOutsideOfLoop(size);
        }))
      continue;
    if (Value carried = findReleased(loop, position, placement)) {
      alloc->moveBefore(loop);
      spares.push_back(alloc);
      released.push_back(carried);
    }
  }
  if (spares.empty())
    return;

  IRRewriter rewriter(loop);
  (void)loop.replaceWithAdditionalYields(
      rewriter, spares, /*replaceInitOperandUsesInLoop=*/true,
      [&](OpBuilder &builder, Location, ArrayRef<BlockArgument> arguments) {
        SmallVector<Value> next;
        for (auto [argument, carried] : llvm::zip_equal(arguments, released))
          next.push_back(castTo(builder, carried, argument.getType()));
        return next;
      });
}

void bufferize::rotateLoopBuffers(func::FuncOp function, Placement &placement) {
  SmallVector<scf::ForOp> loops;
  walkOutsideFusions(function, [&](Operation *op) {
    if (auto loop = dyn_cast<scf::ForOp>(op))
      if (llvm::any_of(loop.getResults(), isTensor) &&
          !op->getParentOfType<scf::ForallOp>())
        loops.push_back(loop);
  });
  for (scf::ForOp loop : loops) {
    for (BlockArgument carried : loop.getRegionIterArgs())
      if (isTensor(carried))
        deferFirstCopy(loop, carried, placement);
    SmallVector<Value> arguments(loop.getRegionIterArgs());
    addSpareBuffers(loop, placement);
    for (Value argument : arguments)
      placement.steady.erase(argument);
  }
}
