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

/// Returns which extreme a strict comparison with `best` looks for.
static std::optional<Kind> getSoughtExtreme(Operation *compare, Value best) {
  bool isFlipped = compare->getOperand(0) == best;
  auto pick = [&](bool isGreater, Kind max, Kind min) {
    return isGreater != isFlipped ? max : min;
  };
  if (auto real = dyn_cast<arith::CmpFOp>(compare)) {
    using enum arith::CmpFPredicate;
    if (real.getPredicate() == OGT || real.getPredicate() == OLT)
      return pick(real.getPredicate() == OGT, Kind::maximumf, Kind::minimumf);
    return std::nullopt;
  }
  using enum arith::CmpIPredicate;
  arith::CmpIPredicate predicate = cast<arith::CmpIOp>(compare).getPredicate();
  if (predicate == sgt || predicate == slt)
    return pick(predicate == sgt, Kind::maxs, Kind::mins);
  if (predicate == ugt || predicate == ult)
    return pick(predicate == ugt, Kind::maxu, Kind::minu);
  return std::nullopt;
}

/// Returns true if `value` counts the iterations of the only reduction loop.
static bool isPosition(linalg::GenericOp op, Value value) {
  if (isa_and_present<arith::IndexCastOp, arith::IndexCastUIOp>(
          value.getDefiningOp()) &&
      !value.getType().isIndex() &&
      value.getType().getIntOrFloatBitWidth() >= 32)
    value = value.getDefiningOp()->getOperand(0);
  auto index = value.getDefiningOp<linalg::IndexOp>();
  SmallVector<unsigned> loops;
  op.getReductionDims(loops);
  return index && loops.size() == 1 && loops.front() == index.getDim();
}

/// Matches `at = x > best ? position : at; best = max(x, best)`, and its kin.
std::optional<Combiner> Combiner::matchSearch(linalg::GenericOp op) {
  if (op.getNumDpsInits() != 2)
    return std::nullopt;
  OperandRange yielded = op.getBody()->getTerminator()->getOperands();
  for (unsigned extreme : {0, 1}) {
    Value best = op.getRegionOutputArgs()[extreme],
          at = op.getRegionOutputArgs()[1 - extreme];
    auto choice = yielded[1 - extreme].getDefiningOp<arith::SelectOp>();
    if (!choice || !choice->hasOneUse() || choice.getFalseValue() != at ||
        !at.hasOneUse() || !isPosition(op, choice.getTrueValue()))
      continue;
    Operation *compare = choice.getCondition().getDefiningOp();
    Operation *update = yielded[extreme].getDefiningOp();
    if (!isa_and_present<arith::CmpFOp, arith::CmpIOp>(compare) || !update ||
        !update->hasOneUse() ||
        !llvm::is_contained(compare->getOperands(), best) ||
        best.getNumUses() != 2)
      continue;

    Value element = compare->getOperand(compare->getOperand(0) == best);
    std::optional<Kind> kind = getSoughtExtreme(compare, best);
    auto select = dyn_cast<arith::SelectOp>(update);
    bool agrees =
        select ? llvm::equal(select->getOperands(),
                             ArrayRef{choice.getCondition(), element, best})
               : getKind(update->getOpOperand(0)) == kind &&
                     llvm::is_contained(update->getOperands(), element) &&
                     llvm::is_contained(update->getOperands(), best);
    if (!kind || !agrees ||
        compare->getResult(0).getNumUses() != (select ? 2 : 1))
      continue;
    Combiner combiner;
    combiner.extreme = extreme;
    combiner.results.assign(2, {at.getType(), Kind::mins});
    combiner.results[extreme] = {best.getType(), *kind};
    return combiner;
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
      return matchSearch(op);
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

/// Returns whether `lhs` is strictly more of the extreme `kind` than `rhs`.
static Value createBeats(OpBuilder &builder, Location loc, Kind kind, Value lhs,
                         Value rhs) {
  if (llvm::is_contained({Kind::minimumf, Kind::mins, Kind::minu}, kind))
    std::swap(lhs, rhs);
  if (isa<FloatType>(lhs.getType()))
    return arith::CmpFOp::create(builder, loc, arith::CmpFPredicate::OGT, lhs,
                                 rhs);
  bool isSigned = kind == Kind::maxs || kind == Kind::mins;
  return arith::CmpIOp::create(builder, loc,
                               isSigned ? arith::CmpIPredicate::sgt
                                        : arith::CmpIPredicate::ugt,
                               lhs, rhs);
}

SmallVector<Value> Combiner::merge(OpBuilder &builder, Location loc,
                                   ValueRange lhs, ValueRange rhs,
                                   bool lhsIsInitial) const {
  SmallVector<Value> merged;
  for (auto [result, left, right] : llvm::zip_equal(results, lhs, rhs))
    merged.push_back(
        arith::getReductionOp(result.kind, builder, loc, left, right));
  if (!extreme)
    return merged;

  // A tie goes to the initial value, and else to the lesser position.
  unsigned value = *extreme, at = 1 - value;
  Kind kind = results[value].kind;
  Value otherwise = lhs[at];
  if (!lhsIsInitial)
    otherwise = arith::SelectOp::create(
        builder, loc, createBeats(builder, loc, kind, lhs[value], rhs[value]),
        lhs[at], merged[at]);
  merged[at] = arith::SelectOp::create(
      builder, loc, createBeats(builder, loc, kind, rhs[value], lhs[value]),
      rhs[at], otherwise);
  return merged;
}
