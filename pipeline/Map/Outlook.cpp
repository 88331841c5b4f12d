//===- Outlook.cpp - What the host knows before an op runs ----------------===//
//
// Bounds come from interval arithmetic whose ends are values of the host, so
// that `min(n, dim)` is bounded by `dim` and not by the range of its type.
//
//===----------------------------------------------------------------------===//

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

Outlook::Interval Outlook::getInterval(Value value, unsigned depth) {
  if (auto found = intervals.find(value); found != intervals.end())
    return found->second;
  Interval interval = depth < kMaxDepth ? derive(value, depth + 1) : Interval();
  return intervals[value] = interval;
}

Outlook::Interval Outlook::derive(Value value, unsigned depth) {
  IndexBuilder b(scope);
  if (!value.getType().isIntOrIndex() || value.getType().isInteger(1))
    return {};
  if (isKnown(value)) {
    if (!value.getType().isIndex())
      value = b.createOrFold<arith::IndexCastOp>(b.getIndexType(), value);
    return {value, value};
  }
  using Combine = Value (IndexBuilder::*)(Value, Value);
  auto both = [&](Combine combine, Value lhs, Value rhs) {
    return lhs && rhs ? (b.*combine)(lhs, rhs) : Value();
  };
  auto either = [&](Combine combine, Value lhs, Value rhs) {
    return lhs && rhs ? (b.*combine)(lhs, rhs) : lhs ? lhs : rhs;
  };
  constexpr Combine kMin = &IndexBuilder::min, kMax = &IndexBuilder::max;

  if (scf::ForOp loop = scf::getForInductionVarOwner(value))
    return {getInterval(loop.getLowerBound(), depth).least,
            both(&IndexBuilder::sub,
                 getInterval(loop.getUpperBound(), depth).most, b.constant(1))};
  Operation *op = value.getDefiningOp();
  if (!op)
    return {};
  if (isBranch(op) || isa<arith::SelectOp>(op)) {
    SmallVector<Value, 2> sources = getSources(value);
    Interval all = getInterval(sources.pop_back_val(), depth);
    for (Value source : sources) {
      Interval next = getInterval(source, depth);
      all = {both(kMin, all.least, next.least),
             both(kMax, all.most, next.most)};
    }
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
  if (isa<arith::AddIOp>(op))
    return {both(&IndexBuilder::add, lhs.least, rhs.least),
            both(&IndexBuilder::add, lhs.most, rhs.most)};
  if (isa<arith::SubIOp>(op))
    return {both(&IndexBuilder::sub, lhs.least, rhs.most),
            both(&IndexBuilder::sub, lhs.most, rhs.least)};
  if (isa<arith::MinSIOp>(op))
    return {both(kMin, lhs.least, rhs.least), either(kMin, lhs.most, rhs.most)};
  if (isa<arith::MaxSIOp>(op))
    return {either(kMax, lhs.least, rhs.least), both(kMax, lhs.most, rhs.most)};
  if ((isa<arith::AndIOp>(op) && isByPositive) ||
      (isa<arith::MinUIOp>(op) && isKnown(op->getOperand(1))))
    return {zero, rhs.most};
  if (isa<arith::RemUIOp, arith::RemSIOp>(op) && isByPositive)
    return {isa<arith::RemUIOp>(op) ? zero : b.sub(zero, rhs.most), rhs.most};
  if (isa<arith::MulIOp>(op) && isByPositive)
    return {both(&IndexBuilder::mul, lhs.least, rhs.most),
            both(&IndexBuilder::mul, lhs.most, rhs.most)};
  if (isa<arith::MulIOp>(op) && lhs.least && lhs.most && rhs.least &&
      rhs.most) {
    Interval all;
    for (Value left : {lhs.least, lhs.most})
      for (Value right : {rhs.least, rhs.most})
        all = {either(kMin, all.least, b.mul(left, right)),
               either(kMax, all.most, b.mul(left, right))};
    return all;
  }
  if (isa<arith::DivUIOp, arith::DivSIOp, arith::CeilDivUIOp,
          arith::CeilDivSIOp, arith::FloorDivSIOp>(op) &&
      isByPositive) {
    bool roundsUp = isa<arith::CeilDivUIOp, arith::CeilDivSIOp>(op);
    return {both(kMin, lhs.least, zero),
            both(roundsUp ? &IndexBuilder::ceilDiv : &IndexBuilder::div,
                 both(kMax, lhs.most, zero), rhs.most)};
  }
  return {};
}
