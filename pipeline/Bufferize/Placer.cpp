//===- Placer.cpp - Places the tensors of straight code -------------------===//

#include "pipeline/Bufferize/Placer.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Analysis/InPlace.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::bufferize;
using bufferization::AllocTensorOp;

/// How many ops lie, at most, between a window and a tensor that has a place.
static constexpr unsigned kMaxLookAhead = 64;

Placement bufferize::placeTensors(func::FuncOp function) {
  return Placer(function).run();
}

Placer::Placer(func::FuncOp function)
    : function(function), extents(function), timeline(function),
      wishes(function, timeline, extents), views(function, timeline),
      occupancy(timeline, views) {}

Placement Placer::run() {
  for (BlockArgument argument : function.getArguments()) {
    if (isTensor(argument))
      adoptBuffer(argument,
                  isWritableArgument(function, argument.getArgNumber())
                      ? Buffer::Owned
                      : Buffer::ReadOnly);
  }
  // An argument that a result replaces keeps its buffer to the end.
  for (OpOperand &returned : function.front().back().getOpOperands()) {
    if (BlockArgument argument = getReplacedArgument(returned)) {
      Buffer &buffer = *(targets[argument] = getPlace(argument))->buffer;
      buffer.kind = Buffer::Writable;
      ++buffer.numClaims;
    }
  }
  placeBlock(function.front());

  return std::move(placement);
}

void Placer::notifyOperationInserted(Operation *op, OpBuilder::InsertPoint) {
  timeline.adopt(op, op->getNextNode());
}

OpBuilder Placer::before(Operation *op) { return OpBuilder(op, this); }

bool Placer::isOnHost(Operation *op) const {
  return !timeline.getForallAround(op->getBlock());
}

/// Returns true if, when `op` runs, `tensor` is known to have the shape
/// `shape`.
bool Placer::fits(Value tensor, const Shape &shape, Operation *op) const {
  if (extents.get(tensor) == shape)
    return true;
  while (timeline.isAdopted(op))
    op = op->getNextNode();
  return extents.areEqualAt(op, extents.get(tensor), shape);
}

/// Returns true if a buffer made for `join` could stand in for `local`.
bool Placer::canStandIn(View *local, Value join) const {
  return local->isWhole() && local->buffer->isFresh && !extents.varies(join) &&
         fits(join, local->shape, local->buffer->root.getDefiningOp());
}

/// Places a tensor that comes with a buffer of its own.
View *Placer::adoptBuffer(Value tensor, Buffer::Kind kind) {
  View *view = views.addBuffer(kind, tensor, extents.get(tensor));
  occupancy.settle(tensor, view);
  return view;
}

/// Allocates, before `op`, a buffer that fits the tensor `like`.
View *Placer::allocate(Value like, Operation *op, Attribute memorySpace) {
  OpBuilder builder = before(op);
  Shape shape = extents.get(like);
  auto [staticSizes, dynamicSizes] = decomposeMixedValues(shape);
  Value root = AllocTensorOp::create(
      builder, like.getLoc(),
      cast<RankedTensorType>(like.getType()).clone(staticSizes), dynamicSizes,
      /*copy=*/Value(), /*size_hint=*/Value(), memorySpace);
  View *view = views.addBuffer(Buffer::Owned, root, shape);
  view->buffer->memorySpace = memorySpace;
  view->buffer->isFresh = true;
  return view;
}

void Placer::placeBlock(Block &block) {
  occupancy.enterBlock();
  // Placing an op may move later ones above it.
  for (Operation *op = &block.front(); op; op = op->getNextNode()) {
    if (timeline.isAdopted(op))
      continue;
    occupancy.advanceTo(op);
    placeOp(op);
  }
  occupancy.leaveBlock();
}

void Placer::placeOp(Operation *op) {
  TypeSwitch<Operation *>(op)
      .Case<scf::IfOp, scf::IndexSwitchOp>([&](auto) { placeBranch(op); })
      .Case([&](scf::ForOp loop) { placeFor(loop); })
      .Case([&](scf::WhileOp loop) { placeWhile(loop); })
      .Case([&](scf::ForallOp forall) { placeForall(forall); })
      .Case([&](FusionOp fusion) { placeFusion(fusion); })
      .Case<tensor::EmptyOp, AllocTensorOp>([&](auto) { placeEmpty(op); })
      .Case([&](bufferization::ToTensorOp) { placeToTensor(op); })
      .Case<tensor::InsertOp, tensor::InsertSliceOp>(
          [&](auto) { placeInsert(op); })
      .Case([&](func::ReturnOp) { placeReturn(op); })
      .Case([&](tensor::ExtractSliceOp slice) {
        View *source = getPlace(slice.getSource());
        View *place = views.getWindow(source, *Window::of(op));
        if (place == source)
          fix(slice, place, op);
        occupancy.settle(slice, place);
      })
      .Case([&](tensor::CastOp cast) {
        occupancy.settle(cast, getPlace(cast.getSource()));
        if (occupancy.isUndefined(cast.getSource()))
          occupancy.setUndefined(cast);
      })
      .Case([&](arith::ConstantOp constant) {
        if (isTensor(constant))
          adoptBuffer(constant, Buffer::ReadOnly);
      });
}

static Attribute getMemorySpace(Value tensor) {
  auto alloc = tensor.getDefiningOp<AllocTensorOp>();
  return alloc ? alloc.getMemorySpaceAttr() : Attribute();
}

void Placer::placeEmpty(Operation *op) {
  Value empty = op->getResult(0);
  auto alloc = dyn_cast<AllocTensorOp>(op);
  Value source = alloc ? alloc.getCopy() : Value();
  if (empty.use_empty())
    return;
  OpOperand &use = *empty.use_begin();
  if (auto fusion = dyn_cast<FusionOp>(use.getOwner());
      fusion && fusion.isDpsInit(&use) && !source)
    return;

  View *view = alloc ? nullptr : getWishedPlace(empty, op);
  if (!view || !occupancy.isFree(view, {op, Moment::During}))
    view = allocate(empty, op, getMemorySpace(empty));
  Value placed = buildCopy(source ? source : empty, view, op,
                           {CopyReason::Requested}, /*keepsContents=*/!!source);
  for (OpOperand &operand : llvm::make_early_inc_range(empty.getUses())) {
    auto fusion = dyn_cast<FusionOp>(operand.getOwner());
    if (!fusion || !fusion.isDpsInit(&operand))
      timeline.redirect(operand, placed);
  }
}

/// Returns true if `memref` may be written after `op`, or also read.
static bool isTouchedAfter(Value memref, Operation *op, bool countReads,
                           const Timeline &timeline) {
  return llvm::any_of(memref.getUsers(), [&](Operation *user) {
    if (user == op || isa<memref::DimOp, memref::DeallocOp>(user) ||
        (!countReads && isa<memref::LoadOp>(user)))
      return false;
    if (isa<memref::SubViewOp, memref::CastOp>(user))
      return isTouchedAfter(user->getResult(0), op, countReads, timeline);
    return user->getParentOfType<FusionOp>() || !timeline.precedes(user, op) ||
           user->hasTrait<OpTrait::IsTerminator>() ||
           llvm::any_of(user->getResultTypes(), llvm::IsaPred<ShapedType>);
  });
}

/// The tensor is the memref, unless either could see a write to the other.
void Placer::placeToTensor(Operation *op) {
  auto toTensor = cast<bufferization::ToTensorOp>(op);
  Value tensor = toTensor.getResult(), memref = toTensor.getBuffer();
  Attribute memorySpace =
      cast<BaseMemRefType>(memref.getType()).getMemorySpace();
  Buffer &buffer = *adoptBuffer(tensor, Buffer::ReadOnly)->buffer;
  buffer.memorySpace = memorySpace;
  while (isa_and_present<memref::SubViewOp, memref::CastOp>(
      memref.getDefiningOp()))
    memref = memref.getDefiningOp()->getOperand(0);
  if (isa_and_present<memref::AllocOp, memref::AllocaOp>(
          memref.getDefiningOp()) &&
      !isTouchedAfter(memref, op, /*countReads=*/false, timeline)) {
    if (toTensor.getWritable() && memref.getParentBlock() == op->getBlock() &&
        !isTouchedAfter(memref, op, /*countReads=*/true, timeline)) {
      buffer.kind = Buffer::Writable;
      buffer.tenants.push_back(tensor);
    }
    return;
  }

  auto uses = llvm::filter_to_vector(
      llvm::make_pointer_range(tensor.getUses()),
      [](OpOperand *use) { return !isa<tensor::DimOp>(use->getOwner()); });
  Operation *next = op->getNextNode();
  while (isa<tensor::DimOp, arith::ConstantIndexOp>(next))
    next = next->getNextNode();
  Value snapshot = buildCopy(tensor, allocate(tensor, next, memorySpace), next,
                             {CopyReason::Requested});
  for (OpOperand *use : uses)
    timeline.redirect(*use, snapshot);
}

void Placer::placeFusion(FusionOp fusion) {
  SmallVector<View *> chosen(fusion.getNumResults());
  auto tryPlace = [&](OpOperand &output, View *view) {
    auto isHarmless = [&](OpOperand &input) {
      View *place = getPlace(input.get());
      return place == view ? fusion.mayOverwrite(input, output)
                           : !views.mayOverlap(view, place);
    };
    if (!view || !llvm::all_of(fusion.getInputsMutable(), isHarmless) ||
        llvm::any_of(chosen,
                     [&](View *other) {
                       return other && views.mayOverlap(view, other);
                     }) ||
        !occupancy.isFree(view, {fusion, Moment::During}))
      return;
    chosen[fusion.getTiedOpResult(&output).getResultNumber()] = view;
    occupancy.settle(fusion.getTiedOpResult(&output), view);
  };

  for (auto [output, result] :
       llvm::zip(fusion.getOutputsMutable(), fusion.getResults()))
    if (!getMemorySpace(output.get()))
      tryPlace(output, getWishedPlace(result, fusion));

  for (auto [output, result, view] :
       llvm::zip(fusion.getOutputsMutable(), fusion.getResults(), chosen)) {
    Attribute memorySpace = getMemorySpace(output.get());
    for (OpOperand &input : fusion.getInputsMutable()) {
      View *place = getPlace(input.get());
      Buffer &buffer = *place->buffer;
      // A buffer that a join is waiting for is left to what goes to a join.
      if (!view && place->isWhole() && buffer.memorySpace == memorySpace &&
          (buffer.numClaims == 0 || wishes.get(result).join) &&
          (isOnHost(fusion) || buffer.isFresh) &&
          getElementTypeOrSelf(input.get()) == getElementTypeOrSelf(result))
        tryPlace(output, place);
    }
    if (!view)
      occupancy.settle(result, view = allocate(result, fusion, memorySpace));
    OpBuilder builder = before(fusion);
    output.set(
        Views::materialize(builder, fusion.getLoc(), view, result.getType()));
  }
}

void Placer::placeInsert(Operation *op) {
  OpOperand &source = op->getOpOperand(0), &dest = op->getOpOperand(1);
  Window window = *Window::of(op);
  auto getTarget = [&] {
    return views.getWindow(getPlace(dest.get()), window);
  };
  if (getPlace(source.get()) != getTarget() &&
      !occupancy.isUndefined(source.get()))
    makeUpdatable({dest,
                   {window},
                   {op, Moment::During},
                   op->getResult(0),
                   /*keepsContents=*/getTarget() != getPlace(dest.get())},
                  op);
  if (isTensor(source.get()))
    performTogether(
        {{&source, getTarget(), {CopyReason::Inserted, op->getLoc()}}}, op);
  occupancy.settle(op->getResult(0), getPlace(dest.get()));
}

/// Returns the memref of the program that `place` is, if it can be a result.
static memref::AllocOp getReturnableMemRef(View *place, Operation *op) {
  auto toTensor =
      place->buffer->root.getDefiningOp<bufferization::ToTensorOp>();
  if (!toTensor || !place->isWhole() || place->buffer->memorySpace)
    return nullptr;
  auto alloc = toTensor.getBuffer().getDefiningOp<memref::AllocOp>();
  return alloc && alloc->getBlock() == op->getBlock() &&
                 alloc.getType().getLayout().isIdentity()
             ? alloc
             : nullptr;
}

void Placer::placeReturn(Operation *op) {
  SmallPtrSet<View *, 4> returned;
  SmallVector<Move> replacements;
  for (OpOperand &operand : op->getOpOperands()) {
    View *place = getPlace(operand.get());
    if (!place)
      continue;
    if (BlockArgument argument = getReplacedArgument(operand)) {
      replacements.push_back({&operand,
                              targets.at(argument),
                              {CopyReason::Inserted, op->getLoc()}});
      continue;
    }
    memref::AllocOp alloc = getReturnableMemRef(place, op);
    if (alloc)
      placement.returnedMemRefs.insert(alloc);
    if (!(alloc || occupancy.canHandOver(place, {op, Moment::After})) ||
        !returned.insert(place).second)
      perform({&operand,
               allocate(operand.get(), op),
               {CopyReason::Returned, {}, op->getLoc()}},
              op);
  }
  performTogether(std::move(replacements), op);
}

/// Returns the view that `tensor` would like `op` to put it in, if it can be
/// named there. Whether it is free is another question.
View *Placer::getWishedPlace(Value tensor, Operation *op) {
  Wish wish = wishes.get(tensor);
  View *view =
      wish.insert ? prepareWindow(wish.insert, op) : targets.lookup(wish.join);
  if (!view || view->buffer->isHandedOver ||
      (wish.join && !fits(tensor, extents.get(wish.join), op)))
    return nullptr;
  if (!wish.insert || view->shape.size() == extents.get(tensor).size())
    return view;

  // The tensor loses some axes of extent 1 before it is inserted.
  if (view->isWhole() || view->window.sizes != extents.get(tensor))
    return nullptr;
  Window window = view->window;
  window.dropped.reset();
  return views.getWindow(view->parent, window);
}

/// Makes the window of `insert` ready to be written by the earlier op `op`.
View *Placer::prepareWindow(Operation *insert, Operation *op) {
  if (getStatement(insert)->getBlock() != op->getBlock() ||
      !preparing.insert(insert).second)
    return nullptr;
  llvm::scope_exit done([&] { preparing.erase(insert); });
  // Assume that the insertions in between will be made in place.
  Operation *first = insert;
  for (unsigned step = 0; !getPlace(first->getOperand(1)); ++step) {
    Value dest = first->getOperand(1);
    if (step == kMaxLookAhead || dest.getDefiningOp() == op)
      return nullptr;
    if (isa_and_present<tensor::InsertOp, tensor::InsertSliceOp>(
            dest.getDefiningOp()))
      first = dest.getDefiningOp();
    else if (!placeEarly(dest, op, step))
      return nullptr;
  }
  if (!timeline.hoistWindow(insert, op))
    return nullptr;

  // If the destination needs a copy anyway, that is better made now.
  OpOperand &dest = first->getOpOperand(1);
  Window window = *Window::of(first);
  View *place = getPlace(dest.get());
  if (getStatement(insert) == insert)
    makeUpdatable({dest,
                   {window},
                   {first, Moment::During},
                   first->getResult(0),
                   /*keepsContents=*/views.getWindow(place, window) != place},
                  op);
  return views.getWindow(getPlace(dest.get()), *Window::of(insert));
}

/// Moves above `op`, and places, a tensor that takes no computing.
bool Placer::placeEarly(Value tensor, Operation *op, unsigned depth) {
  if (getPlace(tensor))
    return true;
  Operation *def = tensor.getDefiningOp();
  if (!def || depth == kMaxLookAhead || def->getBlock() != op->getBlock() ||
      !timeline.precedes(op, def))
    return false;
  if (isa<tensor::CastOp, tensor::ExtractSliceOp>(def)
          ? !placeEarly(def->getOperand(0), op, depth + 1)
          : !isa<tensor::EmptyOp, AllocTensorOp>(def) ||
                llvm::any_of(def->getOperands(), isTensor))
    return false;
  if (!timeline.hoistWindow(def, op))
    return false;
  timeline.move(def, op);
  placeOp(def);
  return true;
}
