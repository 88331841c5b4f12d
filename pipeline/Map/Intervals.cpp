//===- Intervals.cpp - Interval arithmetic that the host does -------------===//

#include "pipeline/Map/Intervals.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;
using namespace raddle;

using Combine = Value (IndexBuilder::*)(Value, Value);
static constexpr Combine kAdd = &IndexBuilder::add, kSub = &IndexBuilder::sub,
                         kMin = &IndexBuilder::min, kMax = &IndexBuilder::max;

/// Combines two ends, both of which must be known.
static Value both(IndexBuilder &b, Combine combine, Value lhs, Value rhs) {
  return lhs && rhs ? (b.*combine)(lhs, rhs) : Value();
}

/// Combines two ends, either of which is a bound by itself.
static Value either(IndexBuilder &b, Combine combine, Value lhs, Value rhs) {
  return lhs && rhs ? (b.*combine)(lhs, rhs) : lhs ? lhs : rhs;
}

Interval raddle::buildHull(IndexBuilder &b, Interval lhs, Interval rhs) {
  return {both(b, kMin, lhs.least, rhs.least),
          both(b, kMax, lhs.most, rhs.most)};
}

Interval raddle::buildInductionRange(IndexBuilder &b, Interval lower,
                                     Interval upper) {
  return {lower.least, both(b, kSub, upper.most, b.constant(1))};
}

Interval raddle::buildInterval(IndexBuilder &b, Operation *op, Interval lhs,
                               Interval rhs) {
  if (isa<arith::AddIOp>(op))
    return {both(b, kAdd, lhs.least, rhs.least),
            both(b, kAdd, lhs.most, rhs.most)};
  if (isa<arith::SubIOp>(op))
    return {both(b, kSub, lhs.least, rhs.most),
            both(b, kSub, lhs.most, rhs.least)};
  if (isa<arith::MinSIOp>(op))
    return {both(b, kMin, lhs.least, rhs.least),
            either(b, kMin, lhs.most, rhs.most)};
  if (isa<arith::MaxSIOp>(op))
    return {either(b, kMax, lhs.least, rhs.least),
            both(b, kMax, lhs.most, rhs.most)};
  if (!isa<arith::MulIOp>(op) || !lhs.least || !lhs.most || !rhs.least ||
      !rhs.most)
    return {};
  Interval all;
  for (Value left : {lhs.least, lhs.most})
    for (Value right : {rhs.least, rhs.most})
      all = {either(b, kMin, all.least, b.mul(left, right)),
             either(b, kMax, all.most, b.mul(left, right))};
  return all;
}
