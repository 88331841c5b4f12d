//===- PlaceBranches.cpp - Places the results of branches -----------------===//
//
// Each side of an scf.if or scf.index_switch is placed on its own, and asked
// for the same place. Where they still end in different ones, the result takes
// the way out that needs the fewest copies, and of equal ones the first:
//
//   Reuse     one of those places, which the other sides copy to;
//   Merge     one new buffer instead of those that the sides allocate;
//   Borrow    whichever place the side that ran left it in, only to be read;
//   TakeOver  whichever whole buffer that side hands over.
//
// The last two make the branch yield a memref, which kernels do without if they
// can.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "pipeline/Bufferize/Placer.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::bufferize;

/// Limits on the places that are tried, the buffers that one result may name,
/// and the sides of a branch that yields a memref: freeing a buffer that one
/// side hands over takes code in each of the others.
static constexpr size_t kMaxCandidates = 4;
static constexpr size_t kMaxLenders = 8;
static constexpr size_t kMaxSides = 32;

/// Decides that `join` is in `view` on all paths, which is named before `op`.
void Placer::fix(Value join, View *view, Operation *op) {
  OpBuilder builder = before(op);
  placement.fixed[join] =
      Views::materialize(builder, join.getLoc(), view, join.getType());
}

/// Makes the fresh buffer `local`, whose tenants are all placed, `outer`.
void Placer::mergeInto(Buffer &local, View *outer) {
  Operation *alloc = local.root.getDefiningOp();
  OpBuilder builder = before(alloc);
  local.root.replaceAllUsesWith(Views::materialize(
      builder, alloc->getLoc(), outer, local.root.getType()));
}

class Placer::Join {
public:
  Join(Placer &placer, Operation *op)
      : placer(placer), occupancy(placer.occupancy), op(op) {
    for (Region &region : op->getRegions())
      if (!region.empty())
        sides.push_back({region.front().getTerminator(), {}, {}});
  }

  /// Returns a dying place that some side leaves `result` in, updated or not.
  View *findPassedThrough(OpResult result) const {
    for (const Side &side : ArrayRef(sides).take_front(kMaxCandidates)) {
      Value value = side.get(result).get();
      while (isa_and_present<tensor::InsertOp, tensor::InsertSliceOp>(
                 value.getDefiningOp()) &&
             value.getParentBlock() == side.yield->getBlock())
        value = value.getDefiningOp()->getOperand(1);
      View *place = placer.getPlace(value);
      if (place && hasShapeOf(place, result) &&
          occupancy.isFree(place, {op, Moment::After}) &&
          (place->isWhole() || !placer.isOnHost(op)))
        return place;
    }
    return nullptr;
  }

  void decide() {
    SmallVector<OpResult> open;
    for (OpResult result : op->getResults()) {
      if (!isTensor(result))
        continue;
      if (result.use_empty())
        placer.placement.fixed[result] = Value();
      else if (!tryAgreement(result))
        open.push_back(result);
    }
    for (OpResult result : open)
      choose(result);
    for (Side &side : sides)
      placer.performTogether(side.moves, side.yield);
  }

private:
  struct Side {
    Operation *yield;
    SmallVector<Move, 1> moves;
    /// The buffers that an earlier result has merged or taken over.
    SmallPtrSet<Buffer *, 2> spent;

    OpOperand &get(OpResult result) const {
      return yield->getOpOperand(result.getResultNumber());
    }
  };

  View *getPlace(const Side &side, OpResult result) const {
    return placer.getPlace(side.get(result).get());
  }

  bool isUndefined(const Side &side, OpResult result) const {
    return occupancy.isUndefined(side.get(result).get());
  }

  /// One side may have checked that, and the others not.
  bool hasShapeOf(View *view, OpResult result) const {
    return view == placer.targets.lookup(result) ||
           placer.fits(result, view->shape, op);
  }

  bool isWritten(View *view) const {
    return placer.views.mayOverlapAny(view, written);
  }

  void move(Side &side, OpResult result, View *target) {
    side.moves.push_back({&side.get(result),
                          target,
                          {CopyReason::Joined, side.yield->getLoc(),
                           result.user_begin()->getLoc()}});
  }

  void settleIn(OpResult result, View *view) {
    placer.fix(result, view, op);
    occupancy.settle(result, view);
  }

  /// Settles `result` if the sides that define it have it in one place.
  bool tryAgreement(OpResult result) {
    View *agreed = nullptr;
    bool isUnanimous = true;
    for (const Side &side : sides) {
      if (isUndefined(side, result) && !placer.extents.varies(result)) {
        isUnanimous = false;
        continue;
      }
      if (agreed && agreed != getPlace(side, result))
        return false;
      agreed = getPlace(side, result);
    }
    if (!agreed || !placer.views.isDefinedOutside(agreed, op) ||
        !(isUnanimous || hasShapeOf(agreed, result)))
      return false;
    for (Side &side : sides)
      move(side, result, agreed);
    settleIn(result, agreed);
    return true;
  }

  /// Counts the sides that would have to copy, `isSpared` being those that not.
  size_t countCopies(OpResult result,
                     function_ref<bool(const Side &)> isSpared) const {
    return llvm::count_if(sides, [&](const Side &side) {
      return !isUndefined(side, result) && !isSpared(side);
    });
  }

  bool canReuse(View *view) const {
    return view && placer.views.isDefinedOutside(view, op) &&
           !view->buffer->isHandedOver && !isWritten(view) &&
           occupancy.isFree(view, {op, Moment::After});
  }

  bool canMerge(const Side &side, OpResult result) const {
    View *place = getPlace(side, result);
    Buffer *buffer = place->buffer;
    return placer.canStandIn(place, result) &&
           buffer->home == side.yield->getBlock() &&
           buffer->memorySpace == getMemorySpace(result) &&
           !side.spent.contains(buffer);
  }

  Attribute getMemorySpace(OpResult result) const {
    return placer.isOnHost(op)
               ? Attribute()
               : getPlace(sides.front(), result)->buffer->memorySpace;
  }

  /// Returns the buffers that `result` would borrow from, if it can.
  std::optional<SetVector<Buffer *>> getLenders(OpResult result) const {
    SetVector<Buffer *> lenders;
    for (const Side &side : sides) {
      if (canMerge(side, result))
        continue;
      Buffer *buffer = getPlace(side, result)->buffer;
      lenders.insert_range(buffer->lenders);
      if (buffer->lenders.empty())
        lenders.insert(buffer);
    }
    if (lenders.size() > kMaxLenders ||
        llvm::any_of(
            lenders,
            [&](Buffer *lender) {
              return placer.timeline.isInside(lender->home, op) ||
                     lender->isHandedOver || lender->memorySpace ||
                     lender->root.getDefiningOp<bufferization::ToTensorOp>() ||
                     isWritten(lender->whole);
            }) ||
        getMemorySpace(result))
      return std::nullopt;
    return lenders;
  }

  bool canTakeOver(const Side &side, OpResult result) const {
    View *place = getPlace(side, result);
    return !side.spent.contains(place->buffer) && !isWritten(place) &&
           occupancy.canHandOver(place, {op, Moment::After});
  }

  void choose(OpResult result) {
    bool varies = placer.extents.varies(result);
    size_t fewest = sides.size() + 1;
    std::function<void()> best;
    auto offer = [&](size_t copies, std::function<void()> way) {
      if (copies < fewest) {
        fewest = copies;
        best = std::move(way);
      }
    };

    View *target = placer.targets.lookup(result);
    // Any other choice would be followed by a copy to the window.
    if (canReuse(target) && (!target->isWhole() || !placer.isOnHost(op)))
      return reuse(result, target);
    if (!varies) {
      SetVector<View *> candidates;
      candidates.insert(target);
      for (const Side &side : ArrayRef(sides).take_front(kMaxCandidates))
        candidates.insert(getPlace(side, result));
      for (View *view : candidates)
        if (canReuse(view) && hasShapeOf(view, result) &&
            (view->isWhole() || !placer.isOnHost(op)))
          offer(countCopies(result,
                            [&](const Side &side) {
                              return getPlace(side, result) == view;
                            }),
                [=, this] { reuse(result, view); });
      offer(
          countCopies(result,
                      [&](const Side &side) { return canMerge(side, result); }),
          [&] { merge(result); });
    }
    if (varies || (placer.isOnHost(op) && sides.size() <= kMaxSides)) {
      if (!placer.wishes.needsOwnBuffer(result))
        if (auto lenders = getLenders(result))
          offer(0, [=, this] { borrow(result, *lenders); });
      offer(countCopies(
                result,
                [&](const Side &side) { return canTakeOver(side, result); }),
            [&] { takeOver(result); });
    }
    best();
  }

  void reuse(OpResult result, View *view) {
    for (Side &side : sides)
      move(side, result, view);
    written.push_back(view);
    settleIn(result, view);
  }

  /// Returns one buffer from before the branch that the mergeable sides share.
  View *mergeLocals(OpResult result) {
    View *merged = placer.allocate(result, op, getMemorySpace(result));
    for (Side &side : sides) {
      if (!canMerge(side, result))
        continue;
      Buffer *local = getPlace(side, result)->buffer;
      placer.mergeInto(*local, merged);
      side.spent.insert(local);
    }
    return merged;
  }

  void merge(OpResult result) {
    SmallVector<Side *> others;
    for (Side &side : sides)
      if (!canMerge(side, result))
        others.push_back(&side);
    View *merged = mergeLocals(result);
    for (Side *side : others)
      move(*side, result, merged);
    settleIn(result, merged);
  }

  void borrow(OpResult result, SetVector<Buffer *> lenders) {
    bool isWhole = llvm::all_of(sides, [&](const Side &side) {
      View *place = getPlace(side, result);
      return place->isWhole() &&
             placer.placement.borrowed.lookup_or(place->buffer->root, true);
    });
    if (llvm::any_of(sides,
                     [&](const Side &side) { return canMerge(side, result); }))
      lenders.insert(mergeLocals(result)->buffer);
    View *view = placer.views.addBuffer(Buffer::ReadOnly, result,
                                        placer.extents.get(result));
    view->buffer->lenders.assign(lenders.begin(), lenders.end());
    placer.placement.borrowed[result] = isWhole;
    occupancy.settle(result, view);
  }

  void takeOver(OpResult result) {
    for (Side &side : sides) {
      Buffer *buffer = getPlace(side, result)->buffer;
      if (canTakeOver(side, result)) {
        buffer->isHandedOver = true;
        side.spent.insert(buffer);
      } else {
        move(side, result, placer.allocate(side.get(result).get(), side.yield));
      }
    }
    placer.adoptBuffer(result, Buffer::Owned);
  }

  Placer &placer;
  Occupancy &occupancy;
  Operation *op;
  SmallVector<Side, 2> sides;
  /// The places from outside that are copied to at the ends of the sides.
  SmallVector<View *> written;
};

void Placer::placeBranch(Operation *op) {
  Join join(*this, op);
  SmallVector<Buffer *> claimed;
  for (OpResult result : op->getResults()) {
    if (!isTensor(result) || extents.varies(result))
      continue;
    View *target = getWishedPlace(result, op);
    if (!target || !occupancy.isFree(target, {op, Moment::After}))
      target = join.findPassedThrough(result);
    if (!target)
      continue;
    targets[result] = target;
    claimed.push_back(target->buffer);
    ++target->buffer->numClaims;
  }

  for (Region &region : op->getRegions())
    for (Block &block : region)
      placeBlock(block);

  for (Buffer *buffer : claimed)
    --buffer->numClaims;
  occupancy.advanceTo(op->getNextNode());
  join.decide();
}
