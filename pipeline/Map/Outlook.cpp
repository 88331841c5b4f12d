//===- Outlook.cpp - What the host knows before an op runs ----------------===//

#include "pipeline/Map/Outlook.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "pipeline/Map/HostBuffers.h"

using namespace mlir;
using namespace raddle;
using namespace raddle::control;

static constexpr unsigned kMaxDepth = 32;

bool Outlook::isKnown(Value value) const {
  return !isOnDevice(value) && isAvailable(value, scope);
}

void Outlook::hoist() {
  auto known = [&](Value value) { return isKnown(value); };
  for (Region &region : scope->getRegions()) {
    region.walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (auto dim = dyn_cast<memref::DimOp>(op);
          dim && dim.getConstantIndex() && !isKnown(dim.getSource())) {
        OpFoldResult extent =
            findExtent(dim.getSource(), *dim.getConstantIndex());
        if (extent && (isa<Attribute>(extent) || known(cast<Value>(extent))))
          dim.replaceAllUsesWith(IndexBuilder(scope).materialize(extent));
      }
      if (op->getNumRegions() != 0 || op->getNumResults() == 0 || !isPure(op) ||
          !llvm::all_of(op->getOperands(), known))
        return WalkResult::advance();
      op->moveBefore(scope);
      return WalkResult::skip();
    });
  }
}

Value Outlook::getBound(Value value) { return getInterval(value, 0).most; }

Interval Outlook::getInterval(Value value, unsigned depth) {
  if (auto found = intervals.find(value); found != intervals.end())
    return found->second;
  Interval interval = depth < kMaxDepth ? derive(value, depth + 1) : Interval();
  return intervals[value] = interval;
}

Interval Outlook::derive(Value value, unsigned depth) {
  IndexBuilder b(scope);
  if (!value.getType().isIntOrIndex() || value.getType().isInteger(1))
    return {};
  if (isKnown(value)) {
    if (!value.getType().isIndex())
      value = b.createOrFold<arith::IndexCastOp>(b.getIndexType(), value);
    return {value, value};
  }
  if (scf::ForOp loop = scf::getForInductionVarOwner(value)) {
    Interval lower = getInterval(loop.getLowerBound(), depth);
    return buildInductionRange(b, lower,
                               getInterval(loop.getUpperBound(), depth));
  }
  Operation *op = value.getDefiningOp();
  if (!op)
    return {};
  if (isBranch(op) || isa<arith::SelectOp>(op)) {
    SmallVector<Value, 2> sources = getSources(value);
    Interval all = getInterval(sources.pop_back_val(), depth);
    for (Value source : sources)
      all = buildHull(b, all, getInterval(source, depth));
    return all;
  }
  if (isa<arith::IndexCastOp, arith::IndexCastUIOp, arith::ExtSIOp,
          arith::ExtUIOp, arith::TruncIOp>(op)) {
    Value operand = op->getOperand(0);
    Interval interval = getInterval(operand, depth);
    // Only a number that is not negative keeps its value when read as unsigned.
    bool isUnsigned = isa<arith::IndexCastUIOp, arith::ExtUIOp>(op);
    return isUnsigned && !interval.least ? Interval() : interval;
  }
  if (!isa<arith::ArithDialect>(op->getDialect()) || op->getNumOperands() != 2)
    return {};

  Interval lhs = getInterval(op->getOperand(0), depth);
  Interval rhs = getInterval(op->getOperand(1), depth);
  Value zero = b.constant(0);
  bool isByPositive = getConstantIntValue(op->getOperand(1)) > 0;
  if ((isa<arith::AndIOp>(op) && isByPositive) ||
      (isa<arith::MinUIOp>(op) && isKnown(op->getOperand(1))))
    return {zero, rhs.most};
  if (isa<arith::RemUIOp, arith::RemSIOp>(op) && isByPositive)
    return {isa<arith::RemUIOp>(op) ? zero : b.sub(zero, rhs.most), rhs.most};
  if (isa<arith::MulIOp>(op) && isByPositive)
    return {lhs.least && rhs.most ? b.mul(lhs.least, rhs.most) : Value(),
            lhs.most && rhs.most ? b.mul(lhs.most, rhs.most) : Value()};
  if (isa<arith::DivUIOp, arith::DivSIOp, arith::CeilDivUIOp,
          arith::CeilDivSIOp, arith::FloorDivSIOp>(op) &&
      isByPositive) {
    Value least = lhs.least ? b.min(lhs.least, zero) : Value();
    if (isa<arith::DivUIOp, arith::CeilDivUIOp>(op) &&
        getConstantIntValue(op->getOperand(1)) > 1)
      least = zero;
    Value most = lhs.most ? b.max(lhs.most, zero) : Value();
    if (!most || !rhs.most)
      return {least, nullptr};
    bool roundsUp = isa<arith::CeilDivUIOp, arith::CeilDivSIOp>(op);
    return {least,
            roundsUp ? b.ceilDiv(most, rhs.most) : b.div(most, rhs.most)};
  }
  return buildInterval(b, op, lhs, rhs);
}
