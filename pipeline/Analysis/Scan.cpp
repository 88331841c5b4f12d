//===- Scan.cpp - Reductions that show their running values ---------------===//

#include "pipeline/Analysis/Scan.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace raddle;

bool raddle::isRunning(OpOperand &operand) {
  auto op = dyn_cast<linalg::GenericOp>(operand.getOwner());
  return op && op.getNumDpsInits() > 1 && op.isDpsInit(&operand) &&
         op.getNumReductionLoops() != 0 &&
         op.getMatchingIndexingMap(&operand).isIdentity();
}

bool raddle::isRunning(Value tensor) {
  auto op = tensor.getDefiningOp<linalg::GenericOp>();
  return op && isRunning(*op.getTiedOpOperand(cast<OpResult>(tensor)));
}

bool raddle::isScan(linalg::GenericOp op) {
  return llvm::any_of(op.getDpsInitsMutable(),
                      [](OpOperand &init) { return isRunning(init); });
}

AffineMap raddle::getRowMap(linalg::GenericOp op) {
  return op.getMatchingIndexingMap(
      llvm::find_if(op.getDpsInitsMutable(),
                    [](OpOperand &init) { return !isRunning(init); }));
}

linalg::GenericOp raddle::dropResults(linalg::GenericOp op,
                                      const llvm::BitVector &dropped) {
  IRRewriter rewriter(op);
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  Block *payload = op.getBody();
  payload->getTerminator()->eraseOperands(dropped);
  for (Operation &inner : llvm::make_early_inc_range(llvm::reverse(*payload)))
    if (isOpTriviallyDead(&inner))
      inner.erase();
  for (int i = dropped.find_last(); i >= 0; i = dropped.find_prev(i)) {
    payload->eraseArgument(op.getNumDpsInputs() + i);
    maps.erase(maps.begin() + op.getNumDpsInputs() + i);
    op.getOutputsMutable().erase(i);
  }
  op.setIndexingMapsAttr(rewriter.getAffineMapArrayAttr(maps));
  return cast<linalg::GenericOp>(rewriter.eraseOpResults(op, dropped));
}

linalg::GenericOp raddle::createTotals(linalg::GenericOp scan) {
  OpBuilder builder(scan);
  auto copy = cast<linalg::GenericOp>(builder.clone(*scan));
  // The running outputs may be all that gives the loop its extent.
  SmallVector<AffineMap> maps = copy.getIndexingMapsArray();
  llvm::BitVector running(scan.getNumResults());
  for (OpResult result : scan->getResults())
    running[result.getResultNumber()] = isRunning(result);
  Value whole = scan.getOutputs()[running.find_first()];
  maps.insert(maps.begin() + copy.getNumDpsInputs(),
              builder.getMultiDimIdentityMap(scan.getNumLoops()));
  copy.getBody()->insertArgument(copy.getNumDpsInputs(),
                                 getElementTypeOrSelf(whole), scan.getLoc());
  copy.getInputsMutable().append(whole);
  copy.setIndexingMapsAttr(builder.getAffineMapArrayAttr(maps));
  return dropResults(copy, running);
}
