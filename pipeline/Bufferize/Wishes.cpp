//===- Wishes.cpp - Where each tensor is going ----------------------------===//

#include "pipeline/Bufferize/Wishes.h"

#include "dialects/Raddle.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "pipeline/Analysis/InPlace.h"
#include "pipeline/Bufferize/Views.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::bufferize;

Operation *bufferize::getStatement(Operation *insert) {
  return isa<tensor::ParallelInsertSliceOp>(insert) ? insert->getParentOp()
                                                    : insert;
}

static Operation *getJoiningOp(Value join) {
  return isa<OpResult>(join) ? join.getDefiningOp()
                             : join.getParentBlock()->getParentOp();
}

Wishes::Wishes(func::FuncOp function, const Timeline &timeline,
               const ExtentValues &extents)
    : timeline(timeline), extents(extents) {
  visit(function.front());
}

/// The first wish stays, which is that of the last use.
void Wishes::set(Value tensor, Wish wish) {
  Block *block = tensor.getParentBlock();
  // What a branch only passes through wants to be where the result does.
  while (wish.join && isa<OpResult>(wish.join) &&
         !timeline.isInside(block, wish.join.getDefiningOp()))
    wish = get(wish.join);

  auto loop = dyn_cast<scf::WhileOp>(block->getParentOp());
  if (!wish ||
      (isa<BlockArgument>(tensor) && !(loop && block == loop.getAfterBody())))
    return;
  if (wish.insert ? getStatement(wish.insert)->getBlock() == block
                  : timeline.isInside(block, getJoiningOp(wish.join)))
    wishes.try_emplace(tensor, wish);
}

/// Notes that `op` would like to turn `tensor`, in place, into one with `wish`.
void Wishes::update(Value tensor, Operation *op, Wish wish) {
  owners.insert(tensor);
  if (wish && !timeline.isUsedLater(tensor, {op, Moment::After}))
    set(tensor, wish);
}

void Wishes::carry(ValueRange arguments, ValueRange yielded) {
  for (auto [argument, next] : llvm::zip_equal(arguments, yielded)) {
    owners.insert(next);
    if (isTensor(argument) && !extents.varies(argument))
      set(next, {.join = argument});
  }
}

void Wishes::visit(Block &block) {
  for (Operation &op : llvm::reverse(block))
    visit(&op);
}

void Wishes::visitBranch(Operation *op) {
  for (Region &region : op->getRegions()) {
    for (Block &block : region) {
      for (auto [result, value] :
           llvm::zip_equal(op->getResults(), block.back().getOperands())) {
        if (needsOwnBuffer(result))
          owners.insert(value);
        if (isTensor(result) && !extents.varies(result))
          set(value, {.join = result});
      }
      visit(block);
    }
  }
}

void Wishes::visitWhile(Operation *op) {
  auto loop = cast<scf::WhileOp>(op);
  carry(loop.getBeforeArguments(), loop.getYieldOp().getResults());
  visit(*loop.getAfterBody());
  for (auto [value, argument, result] :
       llvm::zip_equal(loop.getConditionOp().getArgs(),
                       loop.getAfterArguments(), loop.getResults())) {
    owners.insert(value);
    Wish wish = get(argument);
    Value source = wish.join ? wish.join : value;
    if (!llvm::is_contained(loop.getBeforeArguments(), source) ||
        extents.varies(source))
      continue;
    set(value, {.join = source});
    wishes.try_emplace(source, get(result));
  }
  visit(*loop.getBeforeBody());
  for (auto [init, argument] :
       llvm::zip_equal(loop.getInits(), loop.getBeforeArguments()))
    update(init, op, get(argument));
}

/// An input that dies in a fusion can share the buffer that the output wants.
/// Windows are left to the last step alone: they may be strided or off chip.
void Wishes::visitFusion(Operation *op) {
  auto fusion = cast<FusionOp>(op);
  for (auto [output, result] :
       llvm::zip(fusion.getOutputsMutable(), fusion.getResults())) {
    Wish wish = get(result);
    if (!wish.join ||
        (isa<OpResult>(wish.join) && timeline.getForallAround(op->getBlock())))
      continue;
    for (OpOperand &input : fusion.getInputsMutable())
      if (fusion.mayOverwrite(input, output) &&
          getElementTypeOrSelf(input.get()) == getElementTypeOrSelf(result) &&
          !timeline.isUsedLater(input.get(), {op, Moment::After}))
        set(input.get(), wish);
  }
}

void Wishes::visit(Operation *op) {
  TypeSwitch<Operation *>(op)
      .Case<scf::IfOp, scf::IndexSwitchOp>([&](auto) { visitBranch(op); })
      .Case([&](scf::WhileOp) { visitWhile(op); })
      .Case([&](FusionOp) { visitFusion(op); })
      .Case([&](scf::ForOp loop) {
        carry(loop.getRegionIterArgs(), loop.getYieldedValues());
        visit(*loop.getBody());
        for (auto [init, argument, result] :
             llvm::zip_equal(loop.getInitArgs(), loop.getRegionIterArgs(),
                             loop.getResults())) {
          Wish wish = extents.varies(argument) ? Wish() : get(result);
          wishes[argument] = wish;
          update(init, op, wish);
        }
      })
      .Case([&](scf::ForallOp loop) {
        visit(*loop.getTerminator().getBody());
        visit(*loop.getBody());
        for (auto [init, result] :
             llvm::zip_equal(loop.getOutputs(), loop.getResults()))
          update(init, op, get(result));
      })
      .Case([&](tensor::ParallelInsertSliceOp insert) {
        set(insert.getSource(), {.insert = op});
      })
      .Case([&](tensor::InsertSliceOp insert) {
        set(insert.getSource(), {.insert = op});
        update(insert.getDest(), op, get(insert));
      })
      .Case([&](tensor::InsertOp insert) {
        update(insert.getDest(), op, get(insert));
      })
      .Case([&](tensor::ExtractSliceOp slice) {
        Value source = slice.getSource();
        if (get(slice).insert && Window::of(op)->isAllOf(extents.get(source)) &&
            !timeline.isUsedLater(source, {op, Moment::After}))
          set(source, get(slice));
      })
      .Case([&](tensor::CastOp cast) {
        if (needsOwnBuffer(cast))
          owners.insert(cast.getSource());
        set(cast.getSource(), get(cast));
      })
      .Case([&](func::ReturnOp) {
        owners.insert_range(op->getOperands());
        for (OpOperand &returned : op->getOpOperands())
          set(returned.get(), {.join = getReplacedArgument(returned)});
      });
}
