//===- PlaceLoops.cpp - Places the tensors that loops carry ---------------===//
//
// A loop holds a tensor in one of two ways. It *owns* a whole buffer
// that nothing else needs any more. At the end of a trip it can then take over
// any other such buffer instead, which is how two are swapped and how a tensor
// grows. Otherwise it *shares* the place that the tensor is in, with whatever
// lies outside the windows that the loop updates, and each trip must end in
// that same place.
//
// An owned buffer that each trip does end in is as fixed as a shared one, and
// the loop does not carry it. In a kernel, a loop owns only what changes shape.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "pipeline/Bufferize/Placer.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::bufferize;

/// How many ops are searched for the windows that a loop updates.
static constexpr int kFootprintBudget = 64;

/// Returns true if `tensor` is `origin` but for some windows, and adds those.
static bool collectUpdates(Value tensor, Value origin,
                           SmallVectorImpl<Window> &windows, int &budget) {
  if (tensor == origin)
    return true;
  if (--budget < 0)
    return false;
  auto collect = [&](Value from, Value to) {
    return collectUpdates(from, to, windows, budget);
  };
  if (auto argument = dyn_cast<BlockArgument>(tensor)) {
    auto loop = dyn_cast<scf::WhileOp>(argument.getOwner()->getParentOp());
    return loop && argument.getOwner() == loop.getAfterBody() &&
           collect(loop.getConditionOp().getArgs()[argument.getArgNumber()],
                   origin);
  }

  auto result = cast<OpResult>(tensor);
  return TypeSwitch<Operation *, bool>(result.getOwner())
      .Case([&](tensor::CastOp cast) {
        return collect(cast.getSource(), origin);
      })
      .Case<tensor::InsertOp, tensor::InsertSliceOp>([&](auto insert) {
        windows.push_back(*Window::of(insert));
        return collect(insert.getDest(), origin);
      })
      .Case([&](scf::ForallOp forall) {
        OpOperand *init = forall.getTiedOpOperand(result);
        for (Operation *insert :
             forall.getCombiningOps(forall.getTiedBlockArgument(init)))
          windows.push_back(*Window::of(insert));
        return collect(init->get(), origin);
      })
      .Case([&](scf::ForOp loop) {
        unsigned index = result.getResultNumber();
        return collect(loop.getYieldedValues()[index],
                       loop.getRegionIterArgs()[index]) &&
               collect(loop.getInitArgs()[index], origin);
      })
      .Case<scf::IfOp, scf::IndexSwitchOp>([&](auto branch) {
        return llvm::all_of(branch->getRegions(), [&](Region &region) {
          return collect(
              region.front().back().getOperand(result.getResultNumber()),
              origin);
        });
      })
      .Default(false);
}

/// Larger tensors than this are not worth a copy to keep a loop on chip.
static constexpr int64_t kMaxOnChipElements = 4096;

class Placer::Loop {
public:
  struct Carried {
    BlockArgument argument;
    OpOperand *init, *next;
    /// Where the loop finds the tensor.
    View *start = nullptr;
    /// Where a trip should leave it. Null if that buffer has been let go.
    View *place = nullptr;
    bool isOwned = false;
    bool wasHandedOver = false;
    bool isFixed = true;
  };

  Loop(Placer &placer, Operation *op, Block::BlockArgListType arguments,
       MutableArrayRef<OpOperand> inits, Operation *yield)
      : placer(placer), occupancy(placer.occupancy), op(op), yield(yield) {
    for (auto [argument, init, next] :
         llvm::zip_equal(arguments, inits, yield->getOpOperands()))
      if (isTensor(argument))
        carried.push_back({argument, &init, &next});
  }

  void enter() {
    for (Carried &tensor : carried) {
      if (!tryOwn(tensor) && !tryShare(tensor)) {
        copyInit(tensor);
        tryOwn(tensor);
      }
      tensor.start = placer.getPlace(tensor.init->get());
      if (!tensor.isOwned)
        occupancy.settle(tensor.argument, tensor.start);
      aim(tensor, placer.getPlace(tensor.argument));
      entered.push_back(tensor.start);
    }
  }

  /// Makes `place` where the trip should leave `tensor`.
  void aim(Carried &tensor, View *place) {
    if (tensor.place)
      --tensor.place->buffer->numClaims;
    placer.targets[tensor.argument] = tensor.place = place;
    if (place)
      ++place->buffer->numClaims;
  }

  void close() {
    SmallPtrSet<Buffer *, 4> spent;
    SmallVector<Carried *> strays;
    for (Carried &tensor : carried) {
      if (placer.getPlace(tensor.next->get()) == tensor.place)
        spent.insert(tensor.place->buffer);
      else
        strays.push_back(&tensor);
    }
    llvm::erase_if(strays, [&](Carried *tensor) {
      View *place = placer.getPlace(tensor->next->get());
      if (!tensor->isOwned || occupancy.isUndefined(tensor->next->get()) ||
          !occupancy.canHandOver(place, {yield, Moment::After}) ||
          !spent.insert(place->buffer).second)
        return false;
      tensor->isFixed = false;
      return true;
    });

    SmallVector<Move> moves;
    for (Carried *tensor : strays) {
      View *target = tensor->place;
      if (tensor->isOwned &&
          (!target || placer.extents.varies(tensor->argument) ||
           target->buffer->isHandedOver || spent.contains(target->buffer))) {
        target = placer.allocate(tensor->next->get(), yield);
        tensor->isFixed = false;
      }
      moves.push_back({tensor->next,
                       target,
                       {CopyReason::Carried, yield->getLoc(),
                        tensor->next->get().getLoc()}});
    }
    placer.performTogether(moves, yield);

    for (Carried &tensor : carried) {
      aim(tensor, nullptr);
      if (!tensor.isFixed) {
        if (!placer.extents.varies(tensor.argument))
          placer.placement.steady.insert(tensor.argument);
        continue;
      }
      placer.placement.fixed[tensor.argument] = tensor.init->get();
      if (tensor.isOwned)
        tensor.start->buffer->isHandedOver = tensor.wasHandedOver;
    }
  }

  /// Places a result of the loop, which is in `place` if that is fixed.
  void settleResult(Value result, View *place) {
    if (!place)
      return void(placer.adoptBuffer(result, Buffer::Owned));
    placer.fix(result, place, op);
    occupancy.settle(result, place);
  }

  SmallVector<Carried> carried;

private:
  bool isEntered(View *place) const {
    return placer.views.mayOverlapAny(place, entered);
  }

  bool tryOwn(Carried &tensor) {
    View *place = placer.getPlace(tensor.init->get());
    if (!(placer.isOnHost(op) || placer.extents.varies(tensor.argument)) ||
        isEntered(place) ||
        !occupancy.canHandOver(place, {op, Moment::Repeating}))
      return false;
    tensor.wasHandedOver = std::exchange(place->buffer->isHandedOver, true);
    placer.adoptBuffer(tensor.argument, Buffer::Owned);
    return tensor.isOwned = true;
  }

  bool tryShare(Carried &tensor) {
    View *place = placer.getPlace(tensor.init->get());
    if (placer.extents.varies(tensor.argument) || isEntered(place))
      return false;
    Update update{*tensor.init, {}, {op, Moment::Repeating}, {}};
    int budget = kFootprintBudget;
    if (!collectUpdates(tensor.next->get(), tensor.argument, update.windows,
                        budget))
      update.windows.clear();
    if (!occupancy.isWritable(place, op))
      return false;
    // A trip may copy the whole tensor back, but that changes only the windows.
    conflicts =
        occupancy.findConflicts(placer.getWritten(update), update.moment);
    return conflicts.empty() || placer.saveSlices(conflicts, update, op);
  }

  void copyInit(Carried &tensor) {
    // Where a copy is made anyway, a small tensor had better stay on chip than
    // be read back from its destination in each trip.
    auto type = cast<ShapedType>(tensor.argument.getType());
    bool staysOnChip = !placer.isOnHost(op) && type.hasStaticShape() &&
                       type.getNumElements() <= kMaxOnChipElements;
    placer.copyOperand({*tensor.init,
                        {},
                        {op, Moment::Repeating},
                        staysOnChip ? Value() : tensor.argument,
                        /*keepsContents=*/true,
                        entered},
                       std::exchange(conflicts, {}), op);
  }

  Placer &placer;
  Occupancy &occupancy;
  Operation *op, *yield;
  SmallVector<View *> entered;
  /// What kept the last tensor from being shared.
  Conflicts conflicts;
};

void Placer::placeFor(scf::ForOp op) {
  Loop loop(*this, op, op.getRegionIterArgs(), op.getInitArgsMutable(),
            op.getBody()->getTerminator());
  loop.enter();
  placeBlock(*op.getBody());
  loop.close();
  for (Loop::Carried &tensor : loop.carried)
    loop.settleResult(op.getTiedLoopResult(tensor.argument),
                      tensor.isFixed ? tensor.start : nullptr);
}

void Placer::placeWhile(scf::WhileOp op) {
  Loop loop(*this, op, op.getBeforeArguments(), op.getInitsMutable(),
            op.getYieldOp());
  loop.enter();
  placeBlock(*op.getBeforeBody());

  // A place from outside the loop can be named anywhere. A buffer from inside
  // is handed to the second region, or by a kernel allocated before the loop.
  scf::ConditionOp condition = op.getConditionOp();
  llvm::MapVector<View *, BlockArgument> passed;
  SmallVector<std::pair<BlockArgument, BlockArgument>> twins;
  DenseMap<View *, View *> hoisted;
  bool handsOver =
      isOnHost(op) ||
      llvm::any_of(llvm::concat<Value>(ValueRange(op.getBeforeArguments()),
                                       ValueRange(op.getResults())),
                   [&](Value value) { return extents.varies(value); });
  for (auto [operand, argument, result] :
       llvm::zip_equal(condition.getArgsMutable(), op.getAfterArguments(),
                       op.getResults())) {
    if (!isTensor(argument))
      continue;
    View *place = getPlace(operand.get());
    CopyReason reason{CopyReason::Carried, condition.getLoc(),
                      operand.get().getLoc()};
    if (!views.isDefinedOutside(place, op) && handsOver) {
      if (!occupancy.canHandOver(place, {condition, Moment::After})) {
        place = allocate(operand.get(), condition);
        perform({&operand, place, reason}, condition);
      }
      BlockArgument first = passed.try_emplace(place, argument).first->second;
      if (first == argument) {
        adoptBuffer(argument, Buffer::Owned);
      } else {
        occupancy.settle(argument, getPlace(first));
        twins.emplace_back(argument, first);
      }
      continue;
    }

    if (!views.isDefinedOutside(place, op)) {
      View *outer = hoisted.lookup(place);
      if (!outer) {
        outer = allocate(result, op, place->buffer->memorySpace);
        if (canStandIn(place, result))
          mergeInto(*place->buffer, hoisted[place] = outer);
        else
          perform({&operand, outer, reason}, condition);
      }
      place = outer;
    }
    fix(argument, place, op);
    occupancy.settle(argument, place);
  }

  DenseMap<Value, Loop::Carried *> origins;
  for (Loop::Carried &tensor : loop.carried) {
    if (!tensor.isOwned)
      continue;
    BlockArgument argument = passed.lookup(tensor.place);
    loop.aim(tensor, argument ? getPlace(argument) : nullptr);
    origins[argument] = &tensor;
  }
  placeBlock(*op.getAfterBody());
  loop.close();

  auto getResult = [&](BlockArgument argument) {
    return op.getResult(argument.getArgNumber());
  };
  for (BlockArgument argument : op.getAfterArguments())
    if (placement.fixed.contains(argument))
      loop.settleResult(getResult(argument), getPlace(argument));
  for (BlockArgument argument : llvm::make_second_range(passed)) {
    Loop::Carried *origin = origins.lookup(argument);
    View *place = origin && origin->isFixed ? origin->start : nullptr;
    if (place)
      fix(argument, place, op);
    loop.settleResult(getResult(argument), place);
  }
  for (auto [twin, first] : twins) {
    fix(twin, getPlace(first), &op.getAfterBody()->front());
    View *place = getPlace(getResult(first));
    fix(getResult(twin), place, op->getNextNode());
    occupancy.settle(getResult(twin), place);
  }
}
