//===- PlaceCopies.cpp - Decides what to copy, and copies it --------------===//

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "pipeline/Bufferize/Placer.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::bufferize;

/// Returns a tensor in `target` that equals `source`, or else is undefined.
Value Placer::buildCopy(Value source, View *target, Operation *op,
                        const CopyReason &reason, bool keepsContents) {
  OpBuilder builder = before(op);
  Location loc = reason.write ? Location(reason.write) : op->getLoc();
  Value result = Views::materialize(builder, loc, target, source.getType());
  if (keepsContents && !occupancy.isUndefined(source)) {
    auto copy = bufferization::MaterializeInDestinationOp::create(
        builder, loc, source, result);
    copy->setAttr(kReasonAttrName, reason.getAttr(op->getContext()));
    timeline.redirect(copy.getSourceMutable(), source);
    result = copy.getResult();
  } else {
    occupancy.setUndefined(result);
  }
  extents.set(result, extents.get(source));
  occupancy.settle(result, target);
  return result;
}

void Placer::perform(const Move &move, Operation *op) {
  timeline.redirect(*move.operand, buildCopy(move.operand->get(), move.target,
                                             op, move.reason));
}

/// Performs `moves` as if all sources were read before any target is written.
void Placer::performTogether(SmallVector<Move> moves, Operation *op) {
  llvm::erase_if(moves, [&](const Move &move) {
    return getPlace(move.operand->get()) == move.target;
  });
  auto findEndangered = [&](View *target) {
    return llvm::find_if(moves, [&](const Move &move) {
      Value source = move.operand->get();
      return !occupancy.isUndefined(source) &&
             views.mayOverlap(target, getPlace(source));
    });
  };
  while (!moves.empty()) {
    Move *ready = llvm::find_if(moves, [&](const Move &move) {
      return findEndangered(move.target) == moves.end();
    });
    if (ready != moves.end()) {
      perform(*ready, op);
      moves.erase(ready);
      continue;
    }
    OpOperand *inTheWay = findEndangered(moves.front().target)->operand;
    perform({inTheWay,
             allocate(inTheWay->get(), op),
             {CopyReason::Overlap, op->getLoc(), inTheWay->get().getLoc()}},
            op);
  }
}

SmallVector<View *> Placer::getWritten(const Update &update) {
  View *place = getPlace(update.operand.get());
  if (update.windows.empty())
    return {place};
  return llvm::map_to_vector(update.windows, [&](const Window &window) {
    return views.getWindow(place, window);
  });
}

/// Makes, before `op`, the copies without which `update` cannot be in place.
void Placer::makeUpdatable(const Update &update, Operation *op) {
  SmallVector<View *> written = getWritten(update);
  if (!llvm::all_of(written,
                    [&](View *view) { return occupancy.isWritable(view, op); }))
    return copyOperand(update, {}, op);
  Conflicts conflicts = occupancy.findConflicts(written, update.moment);
  if (!conflicts.empty() && !saveSlices(conflicts, update, op))
    copyOperand(update, conflicts, op);
}

/// Returns the number of elements in `view`, if it is a constant.
static std::optional<int64_t> getStaticSize(View *view) {
  SmallVector<int64_t> sizes = decomposeMixedValues(view->shape).first;
  if (ShapedType::isDynamicShape(sizes))
    return std::nullopt;
  return ShapedType::getNumElements(sizes);
}

/// Resolves `conflicts`, and returns true, if they are with elements that can
/// be read before `op` and with slices that are less to copy than the tensor.
bool Placer::saveSlices(const Conflicts &conflicts, const Update &update,
                        Operation *op) {
  View *updated = getPlace(update.operand.get());
  SetVector<Operation *> early;
  SetVector<std::pair<Value, View *>> slices;
  for (auto [use, loop] : conflicts) {
    if (!use || (loop && loop != op) || !update.keepsContents)
      return false;
    Operation *user = use->getOwner();
    View *place = getPlace(use->get());
    if (isa<tensor::ExtractOp, tensor::ExtractSliceOp>(user) &&
        user->getBlock() == op->getBlock()) {
      early.insert(user);
      if (isa<tensor::ExtractSliceOp>(user))
        slices.insert(
            {user->getResult(0), views.getWindow(place, *Window::of(user))});
    } else if (op->getBlock()->findAncestorOpInBlock(*user)) {
      slices.insert({use->get(), place});
    } else {
      return false;
    }
  }

  std::optional<int64_t> room = getStaticSize(updated);
  for (View *slice : llvm::make_second_range(slices)) {
    std::optional<int64_t> size = getStaticSize(slice);
    if (room && size ? (*room -= *size) <= 0
                     : slices.size() > 1 || slice == updated ||
                           !views.contains(updated, slice))
      return false;
  }
  if (!llvm::all_of(early, [&](Operation *user) {
        return timeline.hoistWindow(user, op);
      }))
    return false;

  for (Operation *user : early) {
    timeline.move(user, op);
    placeOp(user);
  }
  for (Value slice : llvm::make_first_range(slices)) {
    SmallVector<OpOperand *> uses;
    timeline.anyLaterUse(
        slice, {op, Moment::Before}, [&](OpOperand &use, Operation *) {
          if (op->getBlock()->findAncestorOpInBlock(*use.getOwner()) &&
              !timeline.precedes(use.getOwner(), op) && &use != &update.operand)
            uses.push_back(&use);
          return false;
        });
    if (uses.empty())
      continue;
    Value saved = buildCopy(slice, allocate(slice, op), op,
                            {CopyReason::SavedSlice, update.moment.op->getLoc(),
                             uses.back()->getOwner()->getLoc()});
    for (OpOperand *use : uses)
      timeline.redirect(*use, saved);
  }
  return true;
}

/// Gives `update` a copy of its operand, made before `op`.
void Placer::copyOperand(const Update &update, const Conflicts &conflicts,
                         Operation *op) {
  Value tensor = update.operand.get();
  Operation *writer = update.operand.getOwner();
  Buffer &buffer = *getPlace(tensor)->buffer;
  CopyReason reason{CopyReason::ReadLater, writer->getLoc()};
  if (buffer.kind == Buffer::ReadOnly)
    reason = {CopyReason::ReadOnly, writer->getLoc(), buffer.root.getLoc()};
  else if (conflicts.empty())
    reason.kind = isOnHost(op) ? CopyReason::Carried : CopyReason::Shared;
  else if (auto [use, loop] = conflicts.front(); use)
    reason = {loop ? CopyReason::ReadAgain : CopyReason::ReadLater,
              writer->getLoc(), use->getOwner()->getLoc()};

  View *target = getWishedPlace(update.successor, op);
  // Looking for that place may have saved this very operand.
  tensor = update.operand.get();
  if (target && (views.mayOverlap(target, getPlace(tensor)) ||
                 views.mayOverlapAny(target, update.taken) ||
                 !occupancy.isFree(target, {op, Moment::Before})))
    target = nullptr;

  // If each trip of a loop replaces the same window, one copy serves them all.
  for (Operation *loop = timeline.getLoopAround(op->getBlock());
       !target && !isLoop(writer) && loop && !isa<scf::ForallOp>(loop) &&
       !timeline.isInside(tensor.getParentBlock(), loop) &&
       update.windows.front().isDefinedOutside(loop, timeline);
       loop = timeline.getLoopAround(loop->getBlock()))
    op = loop;

  if (!target) {
    bool changesHands = isOnHost(op) || extents.varies(update.successor);
    target =
        allocate(tensor, op, changesHands ? Attribute() : buffer.memorySpace);
  }
  timeline.redirect(update.operand, buildCopy(tensor, target, op, reason,
                                              update.keepsContents));
}
