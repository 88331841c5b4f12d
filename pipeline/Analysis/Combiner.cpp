//===- Combiner.cpp - Reductions that may be reordered --------------------===//

#include "pipeline/Analysis/Combiner.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;

using Kind = arith::AtomicRMWKind;

std::optional<Kind> raddle::getCombiningKind(OpOperand &use) {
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
    std::optional<Kind> step = getCombiningKind(use);
    if (!step || (kind && kind != step))
      break;
    kind = step;
    value = use.getOwner()->getResult(0);
  }
  return std::nullopt;
}

namespace {
/// A condition that decides whether `element` replaces the best so far.
struct Challenge {
  /// With `keeps`, the condition holds where the best stays.
  static std::optional<Challenge> match(Value condition, Value best,
                                        bool keeps);

  /// Returns true if `update` picks the winner by the condition.
  bool isSelectedBy(Operation *update) const {
    return isa<arith::SelectOp>(update) && update->getOperand(0) == condition &&
           update->getOperand(keeps ? 2 : 1) == element &&
           update->getOperand(keeps ? 1 : 2) == best;
  }
  /// Returns true if `best` is seen only by the condition, the update and
  /// `others` more.
  bool isPrivate(unsigned others = 0) const {
    return best.getNumUses() == (seeksNan ? 4 : 2) + others;
  }

  Value condition, best, element;
  Kind kind;
  bool keeps = false, winsTies = false, seeksNan = false;
};
} // namespace

/// Returns the opposite of an unordered inequality, and else a test of no use.
static arith::CmpFPredicate invertUnordered(arith::CmpFPredicate test) {
  using enum arith::CmpFPredicate;
  switch (test) {
  case UGT:
    return OLE;
  case UGE:
    return OLT;
  case ULT:
    return OGE;
  case ULE:
    return OGT;
  default:
    return AlwaysFalse;
  }
}

std::optional<Challenge> Challenge::match(Value condition, Value best,
                                          bool keeps) {
  using enum arith::CmpFPredicate;
  using enum arith::CmpIPredicate;
  Operation *compare = condition.getDefiningOp();
  // `!(x <= best) && !isnan(best)` lets the first NaN win.
  bool seeksNan = isa_and_present<arith::AndIOp>(compare);
  if (seeksNan) {
    auto isNumber = [&](Value value) {
      auto test = value.getDefiningOp<arith::CmpFOp>();
      return test && test->hasOneUse() && test.getPredicate() == ORD &&
             test.getLhs() == best && test.getRhs() == best;
    };
    if (llvm::count_if(compare->getOperands(), isNumber) != 1)
      return std::nullopt;
    compare = compare->getOperand(isNumber(compare->getOperand(0)))
                  .getDefiningOp<arith::CmpFOp>();
  }
  if (!isa_and_present<arith::CmpFOp, arith::CmpIOp>(compare) ||
      llvm::count(compare->getOperands(), best) != 1 ||
      (seeksNan && (keeps || !compare->hasOneUse())))
    return std::nullopt;

  bool isFlipped = compare->getOperand(0) == best;
  auto pick = [&](bool isGreater, bool winsTies, Kind max, Kind min) {
    return Challenge{condition,
                     best,
                     compare->getOperand(isFlipped),
                     isGreater != isFlipped ? max : min,
                     keeps,
                     winsTies,
                     seeksNan};
  };
  if (auto real = dyn_cast<arith::CmpFOp>(compare)) {
    arith::CmpFPredicate test = real.getPredicate();
    if (keeps)
      test = invertUnordered(test);
    if (seeksNan ? !llvm::is_contained({UGT, ULT}, test)
                 : !llvm::is_contained({OGT, OGE, OLT, OLE}, test))
      return std::nullopt;
    return pick(llvm::is_contained({OGT, OGE, UGT}, test),
                test == OGE || test == OLE, Kind::maximumf, Kind::minimumf);
  }
  arith::CmpIPredicate test = cast<arith::CmpIOp>(compare).getPredicate();
  if (keeps)
    test = arith::invertPredicate(test);
  if (test == eq || test == ne)
    return std::nullopt;
  bool isSigned = llvm::is_contained({sgt, sge, slt, sle}, test);
  return pick(llvm::is_contained({sgt, sge, ugt, uge}, test),
              llvm::is_contained({sge, sle, uge, ule}, test),
              isSigned ? Kind::maxs : Kind::maxu,
              isSigned ? Kind::mins : Kind::minu);
}

/// Matches `best = x > best ? x : best`, and its kin.
static std::optional<Kind> matchSelection(Value best, Value yielded) {
  auto select = yielded.getDefiningOp<arith::SelectOp>();
  if (!select || !select->hasOneUse() || !select.getCondition().hasOneUse())
    return std::nullopt;
  std::optional<Challenge> challenge = Challenge::match(
      select.getCondition(), best, select.getTrueValue() == best);
  if (!challenge || !challenge->isPrivate() || !challenge->isSelectedBy(select))
    return std::nullopt;
  return challenge->kind;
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

/// Matches the condition of `x > best || (x == best && place < at) ? place :
/// at`.
static std::optional<Challenge> matchTieBreak(arith::SelectOp choice,
                                              Value best) {
  auto either = choice.getCondition().getDefiningOp<arith::OrIOp>();
  if (!either)
    return std::nullopt;
  bool isTieFirst = either.getLhs().getDefiningOp<arith::AndIOp>() != nullptr;
  Value strict = either->getOperand(isTieFirst);
  auto tie = either->getOperand(!isTieFirst).getDefiningOp<arith::AndIOp>();
  std::optional<Challenge> challenge =
      Challenge::match(strict, best, /*keeps=*/false);
  if (!tie || !tie->hasOneUse() || !strict.hasOneUse() || !challenge ||
      challenge->winsTies || challenge->seeksNan)
    return std::nullopt;

  auto isEqual = [&](Value test) {
    auto real = test.getDefiningOp<arith::CmpFOp>();
    auto whole = test.getDefiningOp<arith::CmpIOp>();
    return test.hasOneUse() &&
           (real ? real.getPredicate() == arith::CmpFPredicate::OEQ
                 : whole && whole.getPredicate() == arith::CmpIPredicate::eq) &&
           llvm::is_contained(test.getDefiningOp()->getOperands(), best) &&
           llvm::is_contained(test.getDefiningOp()->getOperands(),
                              challenge->element);
  };
  auto isEarlier = [&](Value test) {
    std::optional<Challenge> order =
        Challenge::match(test, choice.getFalseValue(), /*keeps=*/false);
    return test.hasOneUse() && order && order->isPrivate() &&
           order->kind == Kind::mins && !order->winsTies &&
           order->element == choice.getTrueValue();
  };
  if (llvm::none_of(tie->getOperands(), isEqual) ||
      llvm::none_of(tie->getOperands(), isEarlier))
    return std::nullopt;
  challenge->condition = either;
  return challenge;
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
    if (!choice || !choice->hasOneUse())
      continue;
    bool keeps = choice.getTrueValue() == at;
    std::optional<Challenge> challenge = choice.getFalseValue() == at
                                             ? matchTieBreak(choice, best)
                                             : std::nullopt;
    bool breaksTies = challenge.has_value();
    if (!breaksTies && at.hasOneUse() &&
        choice.getOperand(keeps ? 1 : 2) == at &&
        isPosition(op, choice.getOperand(keeps ? 2 : 1)))
      challenge = Challenge::match(choice.getCondition(), best, keeps);
    Operation *update = yielded[extreme].getDefiningOp();
    if (!challenge || !challenge->isPrivate(breaksTies) || !update ||
        !update->hasOneUse())
      continue;

    bool selects = challenge->isSelectedBy(update);
    bool computes =
        llvm::is_contained(update->getOperands(), best) &&
        llvm::is_contained(update->getOperands(), challenge->element) &&
        getCombiningKind(update->getOpOperand(0)) == challenge->kind;
    // After a NaN, a computed extreme and the comparison part ways.
    if ((challenge->winsTies || breaksTies) && isa<FloatType>(best.getType()))
      computes = false;
    if (!(selects || computes) ||
        choice.getCondition().getNumUses() != (selects ? 2 : 1))
      continue;
    Combiner combiner;
    combiner.extreme = extreme;
    combiner.breaksTies = breaksTies;
    combiner.seeksNan = challenge->seeksNan;
    combiner.results.assign(
        2, {at.getType(), challenge->winsTies ? Kind::maxs : Kind::mins});
    combiner.results[extreme] = {best.getType(), challenge->kind};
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
      kind = matchSelection(accumulator, yielded.get());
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
static Value createBeats(OpBuilder &builder, Location loc, Kind kind,
                         bool seeksNan, Value lhs, Value rhs) {
  Value rival = rhs;
  if (llvm::is_contained({Kind::minimumf, Kind::mins, Kind::minu}, kind))
    std::swap(lhs, rhs);
  if (seeksNan) {
    Value mayBeat = arith::CmpFOp::create(builder, loc,
                                          arith::CmpFPredicate::UGT, lhs, rhs);
    return arith::AndIOp::create(
        builder, loc, mayBeat,
        arith::CmpFOp::create(builder, loc, arith::CmpFPredicate::ORD, rival,
                              rival));
  }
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

  unsigned value = *extreme, at = 1 - value;
  auto beats = [&](ValueRange one, ValueRange other) {
    return createBeats(builder, loc, results[value].kind, seeksNan, one[value],
                       other[value]);
  };
  auto select = [&](Value condition, Value whenTrue, Value whenFalse) -> Value {
    return arith::SelectOp::create(builder, loc, condition, whenTrue,
                                   whenFalse);
  };
  // The initial value comes first, unless the payload compares positions.
  Value otherwise = lhs[at];
  if (!lhsIsInitial) {
    otherwise = select(beats(lhs, rhs), lhs[at], merged[at]);
  } else if (breaksTies || results[at].kind == Kind::maxs) {
    Value ties =
        isa<FloatType>(lhs[value].getType())
            ? Value(arith::CmpFOp::create(builder, loc,
                                          arith::CmpFPredicate::OEQ, lhs[value],
                                          rhs[value]))
            : arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::eq,
                                    lhs[value], rhs[value]);
    Value isFound =
        arith::CmpIOp::create(builder, loc, arith::CmpIPredicate::ne, rhs[at],
                              getIdentities(builder, loc)[at]);
    otherwise = select(arith::AndIOp::create(builder, loc, ties, isFound),
                       breaksTies ? merged[at] : rhs[at], lhs[at]);
  }
  merged[at] = select(beats(rhs, lhs), rhs[at], otherwise);
  return merged;
}
