//===- TensorOps.cpp - What one op reads and costs in a fusion ------------===//

#include "pipeline/Fuse/TensorOps.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "pipeline/Analysis/Scan.h"

using namespace mlir;
using namespace raddle;

/// The cost of a division, or of an op of `math`.
static constexpr double kMathInstructions = 16;

bool raddle::isFusible(Operation *op) {
  return isa_and_present<linalg::GenericOp, tensor::PadOp, tensor::ConcatOp,
                         tensor::CollapseShapeOp, tensor::ExpandShapeOp>(op);
}

bool raddle::isView(Operation *op) {
  return isa_and_present<tensor::ExtractSliceOp, tensor::CastOp>(op);
}

bool raddle::isReshape(Operation *op) {
  return isa_and_present<tensor::CollapseShapeOp, tensor::ExpandShapeOp>(op);
}

Value raddle::stripViews(Value tensor) {
  while (isView(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  return tensor;
}

bool raddle::isReduction(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  return generic && generic.getNumReductionLoops() != 0;
}

bool raddle::isAccumulator(OpOperand &operand) {
  Operation *op = operand.getOwner();
  return isReduction(op) && cast<linalg::GenericOp>(op).isDpsInit(&operand) &&
         !isRunning(operand);
}

bool raddle::isUnread(OpOperand &operand) {
  auto generic = dyn_cast<linalg::GenericOp>(operand.getOwner());
  return generic && !generic.payloadUsesValueFromOperand(&operand) &&
         !isAccumulator(operand);
}

SmallVector<OpOperand *> raddle::getReads(Operation *op) {
  SmallVector<OpOperand *> reads;
  op->walk([&](Operation *inner) {
    for (OpOperand &operand : inner->getOpOperands())
      if (isa<TensorType>(operand.get().getType()) && !isUnread(operand))
        reads.push_back(&operand);
  });
  return reads;
}

double raddle::countInstructions(Region &region) {
  double count = 0;
  for (Operation &op : region.getOps()) {
    for (Region &inner : op.getRegions())
      count += countInstructions(inner) *
               (isa<LoopLikeOpInterface>(op) ? kLoopTrips : 1);
    bool isSlow = isa<math::MathDialect>(op.getDialect()) ||
                  isa<arith::DivFOp, arith::DivSIOp, arith::DivUIOp,
                      arith::RemFOp, arith::RemSIOp, arith::RemUIOp>(op);
    if (!op.hasTrait<OpTrait::IsTerminator>() && !isa<arith::ConstantOp>(op))
      count += isSlow ? kMathInstructions : 1;
  }
  return count;
}

bool raddle::isRematerialized(Operation *op) {
  if (auto generic = dyn_cast_if_present<linalg::GenericOp>(op))
    return !isReduction(op) && getReads(op).empty() && isMemoryEffectFree(op) &&
           countInstructions(generic.getRegion()) < kMathInstructions;
  return isa_and_present<tensor::CollapseShapeOp, tensor::ExpandShapeOp,
                         tensor::EmptyOp>(op);
}
