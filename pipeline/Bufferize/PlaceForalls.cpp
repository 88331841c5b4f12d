//===- PlaceForalls.cpp - Places the outputs of foralls -------------------===//
//
// An iteration has to itself the windows of the outputs that it inserts, since
// two iterations that insert the same element are an error. Inside those
// windows the shared output and the tensor that it starts from are the same to
// it. Anywhere else it must see the old tensor, which then has to be kept.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "pipeline/Analysis/ElementFlow.h"
#include "pipeline/Bufferize/Placer.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::bufferize;

static bool isPartialRead(Operation *op) {
  return isa<tensor::ExtractOp, tensor::ExtractSliceOp>(op);
}

void Placer::placeForall(scf::ForallOp forall) {
  SmallVector<Update> updates;
  for (auto [init, result] :
       llvm::zip(forall.getOutputsMutable(), forall.getResults())) {
    updates.push_back({init, {}, {forall, Moment::Repeating}, result});
    for (Operation *insert :
         forall.getCombiningOps(forall.getTiedBlockArgument(&init)))
      updates.back().windows.push_back(*Window::of(insert));
  }

  auto isOwnRead = [&](OpOperand &use, const Update &update) {
    View *place = getPlace(update.operand.get());
    return isPartialRead(use.getOwner()) && !update.windows.empty() &&
           llvm::any_of(getWritten(update), [&](View *own) {
             return views.contains(
                 own, views.getWindow(place, *Window::of(use.getOwner())));
           });
  };
  auto redirectReads = [&](Value from, Value to,
                           function_ref<bool(OpOperand &)> test) {
    SmallVector<OpOperand *> reads;
    timeline.anyLaterUse(from, {forall, Moment::During},
                         [&](OpOperand &use, Operation *loop) {
                           Operation *user = use.getOwner();
                           if (!timeline.isInside(user->getBlock(), forall))
                             return !loop;
                           if (!(isa<tensor::ParallelInsertSliceOp>(user) &&
                                 use.getOperandNumber() == 1) &&
                               test(use))
                             reads.push_back(&use);
                           return false;
                         });
    for (OpOperand *read : reads)
      timeline.redirect(*read, to);
  };

  for (const Update &update : updates) {
    Value init = update.operand.get();
    Value shared = forall.getTiedBlockArgument(&update.operand);
    if (!occupancy.isUndefined(init))
      redirectReads(shared, init,
                    [&](OpOperand &use) { return !isOwnRead(use, update); });
  }

  SmallVector<View *> taken;
  for (Update &update : updates) {
    Value init = update.operand.get();
    Value shared = forall.getTiedBlockArgument(&update.operand);
    redirectReads(init, shared,
                  [&](OpOperand &use) { return isOwnRead(use, update); });

    update.taken = taken;
    if (views.mayOverlapAny(getPlace(init), taken)) {
      copyOperand(update, {{&update.operand}}, forall);
    } else {
      update.keepsContents = !insertsEverywhere(
          forall, forall.getTiedBlockArgument(&update.operand),
          extents.get(init));
      makeUpdatable(update, forall);
      if (update.operand.get() != init && !update.keepsContents)
        redirectReads(shared, init, [](OpOperand &) { return true; });
    }

    View *place = getPlace(update.operand.get());
    taken.push_back(place);
    occupancy.settle(shared, place);
    for (const Window &window : update.windows)
      occupancy.grant(forall, views.getWindow(place, window));
  }

  placeBlock(*forall.getBody());

  SmallVector<Move> moves;
  for (Operation &insert : forall.getTerminator().getYieldingOps())
    moves.push_back(
        {&insert.getOpOperand(0),
         views.getWindow(getPlace(insert.getOperand(1)), *Window::of(&insert)),
         {CopyReason::Inserted, insert.getLoc()}});
  performTogether(moves, forall.getTerminator());
  for (auto [result, place] : llvm::zip_equal(forall.getResults(), taken))
    occupancy.settle(result, place);
}
