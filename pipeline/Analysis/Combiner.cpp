//===- Combiner.cpp - Reductions that may be reordered --------------------===//

#include "pipeline/Analysis/Combiner.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;

using Kind = arith::AtomicRMWKind;

/// Returns how the owner of `use` folds its other operands into that one.
static std::optional<Kind> getKind(OpOperand &use) {
  auto at = [&](unsigned position, Kind kind) {
    return use.getOperandNumber() == position ? std::optional(kind)
                                              : std::nullopt;
  };
  return TypeSwitch<Operation *, std::optional<Kind>>(use.getOwner())
      .Case([](arith::AddFOp) { return Kind::addf; })
      .Case([](arith::AddIOp) { return Kind::addi; })
      .Case([&](arith::SubFOp) { return at(0, Kind::addf); })
      .Case([&](arith::SubIOp) { return at(0, Kind::addi); })
      .Case([&](math::FmaOp) { return at(2, Kind::addf); })
      .Case([](arith::MulFOp) { return Kind::mulf; })
      .Case([](arith::MulIOp) { return Kind::muli; })
      .Case([](arith::MaximumFOp) { return Kind::maximumf; })
      .Case([](arith::MinimumFOp) { return Kind::minimumf; })
      .Case([](arith::MaxNumFOp) { return Kind::maxnumf; })
      .Case([](arith::MinNumFOp) { return Kind::minnumf; })
      .Case([](arith::MaxSIOp) { return Kind::maxs; })
      .Case([](arith::MinSIOp) { return Kind::mins; })
      .Case([](arith::MaxUIOp) { return Kind::maxu; })
      .Case([](arith::MinUIOp) { return Kind::minu; })
      .Case([](arith::AndIOp) { return Kind::andi; })
      .Case([](arith::OrIOp) { return Kind::ori; })
      .Case([](arith::XOrIOp) { return Kind::xori; })
      .Default(std::nullopt);
}

/// Follows an accumulator to its place in the terminator, through ops of one
/// kind. Nothing else may see it on the way.
static std::optional<Kind> followAccumulator(Value value, OpOperand &yielded) {
  std::optional<Kind> kind;
  while (value.hasOneUse()) {
    OpOperand &use = *value.use_begin();
    if (&use == &yielded)
      return kind;
    std::optional<Kind> step = getKind(use);
    if (!step || (kind && kind != step))
      break;
    kind = step;
    value = use.getOwner()->getResult(0);
  }
  return std::nullopt;
}

std::optional<Combiner> Combiner::match(linalg::GenericOp op) {
  Combiner combiner;
  for (auto [accumulator, yielded] :
       llvm::zip_equal(op.getRegionOutputArgs(),
                       op.getBody()->getTerminator()->getOpOperands())) {
    std::optional<Kind> kind = followAccumulator(accumulator, yielded);
    if (!kind)
      return std::nullopt;
    combiner.results.push_back({accumulator.getType(), *kind});
  }
  return combiner;
}

static TypedAttr getIdentity(OpBuilder &builder, Location loc, Kind kind,
                             Type type) {
  if (kind == Kind::addf)
    return builder.getFloatAttr(type, -0.0);
  if (!type.isIndex())
    return arith::getIdentityValueAttr(kind, type, builder, loc);
  auto bits = cast<IntegerAttr>(
      arith::getIdentityValueAttr(kind, builder.getI64Type(), builder, loc));
  return builder.getIntegerAttr(type, bits.getValue());
}

SmallVector<Value> Combiner::getIdentities(OpBuilder &builder,
                                           Location loc) const {
  return llvm::map_to_vector(results, [&](const Result &result) -> Value {
    return arith::ConstantOp::create(
        builder, loc, getIdentity(builder, loc, result.kind, result.type));
  });
}

SmallVector<Value> Combiner::merge(OpBuilder &builder, Location loc,
                                   ValueRange lhs, ValueRange rhs) const {
  SmallVector<Value> merged;
  for (auto [result, left, right] : llvm::zip_equal(results, lhs, rhs))
    merged.push_back(
        arith::getReductionOp(result.kind, builder, loc, left, right));
  return merged;
}
