//===- Prepare.cpp - Checks and tidies the input of placement -------------===//

#include "dialects/Raddle.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/RegionUtils.h"
#include "pipeline/Analysis/Shapes.h"
#include "pipeline/Bufferize/Placement.h"
#include "pipeline/Bufferize/Timeline.h"
#include "pipeline/Bufferize/Views.h"
#include "pipeline/Bufferize/Wishes.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::bufferize;
using bufferization::AllocTensorOp;

static bool isPlaceable(Operation *op) {
  return isBranch(op) || isLoop(op) ||
         isa<FusionOp, AllocTensorOp, bufferization::ToTensorOp,
             arith::ConstantOp, func::ReturnOp, scf::ConditionOp, scf::YieldOp,
             tensor::CastOp, tensor::DimOp, tensor::EmptyOp, tensor::ExtractOp,
             tensor::ExtractSliceOp, tensor::InsertOp, tensor::InsertSliceOp,
             tensor::ParallelInsertSliceOp>(op);
}

LogicalResult bufferize::checkTensorOps(func::FuncOp function) {
  if (!function.getBody().hasOneBlock())
    return function.emitError("bufferization needs structured control flow");
  LogicalResult result = success();
  walkOutsideFusions(function, [&](Operation *op) {
    if (isa<FusionOp>(op))
      visitUsedValuesDefinedAbove(op->getRegions(), [&](OpOperand *use) {
        if (isTensor(use->get()))
          result = use->getOwner()->emitError("a fusion captures this tensor");
      });
    if (!isPlaceable(op) && (llvm::any_of(op->getOperands(), isTensor) ||
                             llvm::any_of(op->getResults(), isTensor)))
      result = op->emitOpError("works on tensors outside a raddle.fusion");
  });
  return result;
}

/// Gives each use of an undefined tensor one of its own.
static void splitEmpty(Operation *empty) {
  SmallVector<OpOperand *> uses(llvm::make_pointer_range(empty->getUses()));
  for (OpOperand *use : uses) {
    Operation *user = use->getOwner();
    OpBuilder builder(getStatement(user));
    auto slice = dyn_cast<tensor::ExtractSliceOp>(user);
    if (!isa<tensor::EmptyOp>(empty) || !slice) {
      use->set(builder.clone(*empty)->getResult(0));
      continue;
    }
    auto part =
        tensor::EmptyOp::create(builder, slice.getLoc(), getKeptSizes(slice),
                                slice.getType().getElementType());
    slice.replaceAllUsesWith(part.getResult());
    slice.erase();
    splitEmpty(part);
  }
  empty->erase();
}

/// Moves a fusion down to the insertion of its result if the tensor that it is
/// inserted into is computed in between, and so has no place yet.
static void sinkInsertedFusions(func::FuncOp function) {
  SmallVector<std::pair<Operation *, Operation *>> moves;
  DenseMap<Value, Value> bases;
  walkOutsideFusions(function, [&](Operation *op) {
    if (!isa<tensor::InsertOp, tensor::InsertSliceOp>(op))
      return;
    Value base = bases.lookup_or(op->getOperand(1), op->getOperand(1));
    bases[op->getResult(0)] = base;
    auto source = op->getOperand(0).getDefiningOp<FusionOp>();
    Operation *def = base.getDefiningOp();
    if (source && source->hasOneUse() && def &&
        (isa<FusionOp>(def) || isLoop(def) || isBranch(def)) &&
        source->getBlock() == op->getBlock() &&
        def->getBlock() == op->getBlock() && source->isBeforeInBlock(def))
      moves.emplace_back(source, op);
  });
  for (auto [source, insert] : moves)
    source->moveBefore(insert);
}

void bufferize::prepareTensors(func::FuncOp function) {
  narrowSharedUpdates(function);
  sinkInsertedFusions(function);

  SmallVector<Operation *> empties, constants;
  walkOutsideFusions(function, [&](Operation *op) {
    if (isa<arith::ConstantOp>(op) && isTensor(op->getResult(0)))
      constants.push_back(op);
    auto alloc = dyn_cast<AllocTensorOp>(op);
    if (alloc && !alloc.getMemorySpace()) {
      OpBuilder builder(op);
      Value same = alloc.getCopy();
      if (!same) {
        same = tensor::EmptyOp::create(builder, op->getLoc(), alloc.getType(),
                                       alloc.getDynamicSizes());
        empties.push_back(same.getDefiningOp());
      }
      alloc.replaceAllUsesWith(same);
      op->erase();
    } else if (isa<tensor::EmptyOp>(op) || (alloc && !alloc.getCopy())) {
      empties.push_back(op);
    }
  });
  for (Operation *constant : llvm::reverse(constants))
    constant->moveBefore(&function.front(), function.front().begin());
  for (Operation *empty : empties)
    splitEmpty(empty);
}
