//===- Forward.cpp - Makes each tensor stand for its buffer ---------------===//
//
// From here on a tensor is a name for memory, and an op that updates one is
// kept for its effect. What is left for branches and loops to yield is only the
// buffers that do depend on the path.
//
//===----------------------------------------------------------------------===//

#include "dialects/Raddle.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/PatternMatch.h"
#include "pipeline/Bufferize/Placement.h"
#include "pipeline/Bufferize/Timeline.h"
#include "pipeline/Simplify/Rewrites.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::bufferize;

static Value resolve(DenseMap<Value, Value> &same, Value value) {
  SmallVector<Value> path;
  for (; same.contains(value); value = same.at(value))
    path.push_back(value);
  for (Value step : path)
    same[step] = value;
  return value;
}

static BitVector findFixed(ValueRange values, const Placement &placement) {
  BitVector found;
  for (Value value : values)
    found.push_back(placement.fixed.contains(value));
  return found;
}

/// Rebuilds `op` without its fixed results, which no longer have uses.
static void dropResults(Operation *op, const BitVector &dropped,
                        Placement &placement) {
  SmallVector<std::optional<bool>> borrowed;
  for (OpResult result : op->getResults()) {
    if (dropped[result.getResultNumber()])
      continue;
    auto found = placement.borrowed.find(result);
    borrowed.push_back(found == placement.borrowed.end()
                           ? std::nullopt
                           : std::optional(found->second));
    placement.borrowed.erase(result);
  }
  IRRewriter rewriter(op);
  op = rewriter.eraseOpResults(op, dropped);
  for (auto [result, isWhole] : llvm::zip_equal(op->getResults(), borrowed))
    if (isWhole)
      placement.borrowed[result] = *isWhole;
}

void bufferize::forwardPlaces(func::FuncOp function, Placement &placement) {
  SmallVector<Operation *> ops;
  DenseMap<Value, Value> same = placement.fixed;
  walkOutsideFusions(function, [&](Operation *op) {
    // The sources of these have been put in their windows.
    if (isa<tensor::ParallelInsertSliceOp>(op))
      return op->erase();
    ops.push_back(op);
    if (auto update = dyn_cast<DestinationStyleOpInterface>(op))
      for (OpResult result : op->getResults())
        same[result] = update.getTiedOpOperand(result)->get();
    if (auto forall = dyn_cast<scf::ForallOp>(op))
      for (auto [argument, init] :
           llvm::zip_equal(forall.getRegionOutArgs(), forall.getOutputs()))
        same[argument] = init;
  });

  SmallVector<std::pair<Operation *, BitVector>> joins;
  for (Operation *op : ops) {
    if (isBranch(op) || isa<scf::ForOp, scf::WhileOp>(op)) {
      cutEdges(op,
               [&](Value value) { return placement.fixed.contains(value); });
      joins.emplace_back(op, findFixed(op->getResults(), placement));
    }
  }
  for (Operation *op : ops)
    for (OpOperand &operand : op->getOpOperands())
      if (same.contains(operand.get()))
        operand.set(resolve(same, operand.get()));

  for (Operation *op : llvm::make_first_range(joins))
    for (Region &region : op->getRegions())
      for (Block &block : region)
        block.eraseArguments(findFixed(block.getArguments(), placement));
  placement.fixed.clear();

  for (Operation *op : llvm::reverse(ops))
    if (isa<bufferization::AllocTensorOp, tensor::CastOp, tensor::DimOp,
            tensor::EmptyOp, tensor::ExtractSliceOp, tensor::InsertSliceOp>(
            op) &&
        op->use_empty())
      op->erase();
  for (auto &[op, dropped] : joins)
    if (dropped.any())
      dropResults(op, dropped, placement);
}
