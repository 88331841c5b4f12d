//===- Prepare.cpp - Orders graph regions and replaces TOSA ---------------===//
//
// The only two rewrites that the interpreter makes, both on its own copy of
// the program. TOSA is too large to define a second time, so its meaning is
// that of upstream's conversions, which run without the canonicalizer.
//
//===----------------------------------------------------------------------===//

#include "reference/Ops.h"

#include "dialects/Raddle.h"

#include "mlir/Conversion/TosaToArith/TosaToArith.h"
#include "mlir/Conversion/TosaToLinalg/TosaToLinalg.h"
#include "mlir/Conversion/TosaToSCF/TosaToSCF.h"
#include "mlir/Conversion/TosaToTensor/TosaToTensor.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Tosa/IR/TosaOps.h"
#include "mlir/Dialect/Tosa/Transforms/Passes.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/ADT/DenseMap.h"

using namespace mlir;

namespace raddle::reference {

/// Moves `op` to the end of its block, after the ops whose results it demands.
/// `placed` is false for the ops that are still waiting for theirs.
static LogicalResult demand(Operation *op,
                            DenseMap<Operation *, bool> &placed) {
  auto [entry, isNew] = placed.try_emplace(op, false);
  if (!isNew) {
    if (entry->second)
      return success();
    return fail(op) << "this op is on a cycle: it needs its own result";
  }
  Block *block = op->getBlock();
  SmallVector<Operation *> needed;
  op->walk([&](Operation *user) {
    for (Value value : user->getOperands()) {
      if (value.getParentBlock() == block && value.getDefiningOp())
        needed.push_back(value.getDefiningOp());
    }
  });
  for (Operation *definition : needed) {
    if (failed(demand(definition, placed)))
      return failure();
  }
  op->moveAfter(&block->back());
  placed[op] = true;
  return success();
}

static WalkResult orderGraph(GraphOp graph) {
  DenseMap<Operation *, bool> placed;
  for (Operation *op :
       llvm::to_vector(llvm::make_pointer_range(graph->getRegion(0).front()))) {
    if (failed(demand(op, placed)))
      return WalkResult::interrupt();
  }
  return WalkResult::advance();
}

static bool isTosa(Operation *op) {
  return isa_and_present<tosa::TosaDialect>(op->getDialect());
}

static LogicalResult convertTosa(func::FuncOp function) {
  PassManager passes(function.getContext(), func::FuncOp::getOperationName());
  passes.addPass(createTosaToSCFPass());
  passes.addPass(tosa::createTosaOptionalDecompositionsPass());
  passes.addPass(tosa::createTosaToLinalgNamed());
  passes.addPass(tosa::createTosaToLinalg());
  passes.addPass(createTosaToTensorPass());
  passes.addPass(createTosaToArithPass({.includeApplyRescale = true}));
  // A condition with unit axes is read with no indices, which is mended here.
  passes.enableVerifier(false);
  if (failed(passes.run(function)))
    return failure();
  function.walk([](tensor::ExtractOp read) {
    OpBuilder builder(read);
    while (std::ssize(read.getIndices()) < read.getTensor().getType().getRank())
      read.getIndicesMutable().append(
          arith::ConstantIndexOp::create(builder, read.getLoc(), 0)
              .getResult());
  });
  // Shapes were operands of the ops that have just gone.
  function.walk([](tosa::ConstShapeOp shape) {
    if (shape.use_empty())
      shape.erase();
  });
  return success();
}

LogicalResult prepare(func::FuncOp function) {
  if (function.walk(orderGraph).wasInterrupted())
    return failure();
  bool hasTosa = false;
  function.walk([&](Operation *op) { hasTosa |= isTosa(op); });
  return hasTosa ? convertTosa(function) : success();
}

} // namespace raddle::reference
