//===- Facts.cpp - Constants, ranges and alignment ------------------------===//

#include "pipeline/Analysis/Facts.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/ShapedOpInterfaces.h"
#include "pipeline/Analysis/ElementAnalysis.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace raddle;
using dataflow::AbstractSparseLattice;

/// How often a fact may change before its bounds jump to their limits: that of
/// a block argument, through which every cycle passes, and any other.
static constexpr unsigned kMaxArgumentChanges = 6;
static constexpr unsigned kMaxChanges = 48;

static unsigned getWidth(Type type) {
  type = getElementTypeOrSelf(type);
  return type.isIntOrIndex() ? ConstantIntRanges::getStorageBitwidth(type) : 0;
}

Fact Fact::getUnknown(Type type, bool gaveUp) {
  Fact fact{.gaveUp = gaveUp};
  if (unsigned width = getWidth(type))
    fact.range = ConstantIntRanges::maxRange(width);
  return fact;
}

Fact Fact::join(const Fact &lhs, const Fact &rhs) {
  Fact fact{.constant = lhs.constant == rhs.constant ? lhs.constant : nullptr,
            .trailingZeros = std::min(lhs.trailingZeros, rhs.trailingZeros),
            .gaveUp = lhs.gaveUp || rhs.gaveUp};
  if (lhs.range)
    fact.range = lhs.range->rangeUnion(*rhs.range);
  return fact;
}

void Fact::print(raw_ostream &os) const {
  if (constant)
    return constant.print(os, /*elideType=*/true);
  if (range &&
      *range != ConstantIntRanges::maxRange(range->smin().getBitWidth()))
    os << "[" << range->smin() << ", " << range->smax() << "]";
  else
    os << (gaveUp ? "gave up" : "from outside");
  if (trailingZeros != 0)
    os << ", multiple of 2^" << trailingZeros;
}

static Fact getInteger(Type type, const ConstantIntRanges &range,
                       unsigned trailingZeros, bool gaveUp = false) {
  std::optional<APInt> value = range.getConstantValue();
  if (!value && trailingZeros >= range.umax().getActiveBits())
    value = APInt::getZero(getWidth(type));
  if (!value)
    return {{}, range, trailingZeros, gaveUp};
  return {IntegerAttr::get(getElementTypeOrSelf(type), *value),
          ConstantIntRanges::constant(*value), value->countr_zero(), gaveUp};
}

static Fact getConstant(Type type, Attribute attr) {
  if (auto splat = dyn_cast<SplatElementsAttr>(attr))
    attr = splat.getSplatValue<Attribute>();
  if (auto integer = dyn_cast<IntegerAttr>(attr))
    return getInteger(type, ConstantIntRanges::constant(integer.getValue()), 0);
  if (auto real = dyn_cast<FloatAttr>(attr))
    return {.constant = real};

  auto table = dyn_cast<DenseIntElementsAttr>(attr);
  if (!table || table.empty())
    return Fact::getUnknown(type, /*gaveUp=*/false);
  ConstantIntRanges range = ConstantIntRanges::constant(*table.begin());
  APInt bits = *table.begin();
  for (const APInt &element : table) {
    range = range.rangeUnion(ConstantIntRanges::constant(element));
    bits |= element;
  }
  return getInteger(type, range, bits.countr_zero());
}

/// Division by zero is undefined, so the divisor is taken to be at least 1.
/// Signed division is followed only where it agrees with unsigned, or keeps
/// order.
static std::optional<ConstantIntRanges>
inferDivision(Operation *op, const ConstantIntRanges &lhs,
              const ConstantIntRanges &rhs) {
  unsigned width = lhs.umin().getBitWidth();
  APInt zero(width, 0), one(width, 1);
  APInt least = llvm::APIntOps::umax(rhs.umin(), one);
  APInt most = llvm::APIntOps::umax(rhs.umax(), one);
  auto rounding = isa<arith::CeilDivSIOp, arith::CeilDivUIOp>(op)
                      ? APInt::Rounding::UP
                  : isa<arith::FloorDivSIOp>(op) ? APInt::Rounding::DOWN
                                                 : APInt::Rounding::TOWARD_ZERO;
  bool isRemainder = isa<arith::RemSIOp, arith::RemUIOp>(op);

  if (isa<arith::DivUIOp, arith::CeilDivUIOp, arith::RemUIOp>(op) ||
      (lhs.smin().isNonNegative() && rhs.smin().isNonNegative())) {
    if (isRemainder && lhs.umax().ult(least))
      return lhs;
    if (isRemainder)
      return ConstantIntRanges::fromUnsigned(
          zero, llvm::APIntOps::umin(lhs.umax(), most - 1));
    return ConstantIntRanges::fromUnsigned(
        llvm::APIntOps::RoundingUDiv(lhs.umin(), most, rounding),
        llvm::APIntOps::RoundingUDiv(lhs.umax(), least, rounding));
  }
  if (!rhs.smin().isStrictlyPositive())
    return std::nullopt;
  if (isRemainder)
    return ConstantIntRanges::fromSigned(1 - rhs.smax(), rhs.smax() - 1);
  auto divide = [&](const APInt &dividend, bool awayFromZero) {
    return llvm::APIntOps::RoundingSDiv(
        dividend, awayFromZero ? rhs.smin() : rhs.smax(), rounding);
  };
  return ConstantIntRanges::fromSigned(
      divide(lhs.smin(), lhs.smin().isNegative()),
      divide(lhs.smax(), lhs.smax().isNonNegative()));
}

static unsigned inferTrailingZeros(Operation *op, ArrayRef<Fact> operands) {
  auto zeros = [&](unsigned index) { return operands[index].trailingZeros; };
  return TypeSwitch<Operation *, unsigned>(op)
      .Case<arith::AddIOp, arith::SubIOp, arith::OrIOp, arith::XOrIOp,
            arith::MinSIOp, arith::MinUIOp, arith::MaxSIOp, arith::MaxUIOp,
            arith::RemSIOp, arith::RemUIOp>(
          [&](auto) { return std::min(zeros(0), zeros(1)); })
      .Case([&](arith::MulIOp) { return zeros(0) + zeros(1); })
      .Case([&](arith::AndIOp) { return std::max(zeros(0), zeros(1)); })
      .Case([&](arith::ShLIOp) {
        return zeros(0) + operands[1].range->umin().getLimitedValue(64);
      })
      .Case([&](arith::SelectOp) { return std::min(zeros(1), zeros(2)); })
      .Case<arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp, arith::IndexCastOp,
            arith::IndexCastUIOp>([&](auto) { return zeros(0); })
      .Default([](Operation *) { return 0; });
}

namespace {
class FactLattice : public AbstractSparseLattice {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FactLattice)
  using AbstractSparseLattice::AbstractSparseLattice;

  ChangeResult join(const AbstractSparseLattice &other) override {
    const std::optional<Fact> &incoming =
        static_cast<const FactLattice &>(other).fact;
    return incoming ? join(*incoming) : ChangeResult::NoChange;
  }

  ChangeResult join(const Fact &incoming) {
    Fact joined = fact ? Fact::join(*fact, incoming) : incoming;
    if (joined == fact)
      return ChangeResult::NoChange;
    if (++numChanges > (isa<BlockArgument>(getAnchor()) ? kMaxArgumentChanges
                                                        : kMaxChanges) &&
        joined.range != fact->range) {
      joined.range = widen(*fact->range, *joined.range);
      joined.gaveUp = true;
    }
    fact = joined;
    return ChangeResult::Change;
  }

  void print(raw_ostream &os) const override {
    if (fact)
      fact->print(os);
  }

  /// Empty until some value arrives.
  std::optional<Fact> fact;

private:
  static ConstantIntRanges widen(const ConstantIntRanges &from,
                                 const ConstantIntRanges &to) {
    auto limits = ConstantIntRanges::maxRange(to.umin().getBitWidth());
    return {from.umin() == to.umin() ? to.umin() : limits.umin(),
            from.umax() == to.umax() ? to.umax() : limits.umax(),
            from.smin() == to.smin() ? to.smin() : limits.smin(),
            from.smax() == to.smax() ? to.smax() : limits.smax()};
  }

  unsigned numChanges = 0;
};

class FactAnalysis : public ElementAnalysis {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FactAnalysis)
  using ElementAnalysis::ElementAnalysis;

private:
  FactLattice *getLattice(Value value) override {
    return getOrCreate<FactLattice>(value);
  }

  void set(Value value, const Fact &fact) {
    FactLattice *lattice = getLattice(value);
    propagateIfChanged(lattice, lattice->join(fact));
  }

  void setUnknown(Value value, bool isFromOutside) override {
    set(value, Fact::getUnknown(value.getType(), !isFromOutside));
  }

  static Fact getIndices(Type type, int64_t last) {
    return getInteger(
        type, ConstantIntRanges::fromSigned(APInt(64, 0), APInt(64, last)), 0);
  }

  void visitOperation(Operation *op) override {
    Value result = op->getResult(0);
    Type type = result.getType();
    Attribute attr;
    if (matchPattern(op, m_Constant(&attr)))
      return set(result, getConstant(type, attr));
    if (isa<ShapedDimOpInterface>(op))
      return set(result, getIndices(type, kMaxExtent));

    SmallVector<Fact, 3> operands;
    bool gaveUp = false;
    for (Value operand : op->getOperands()) {
      if (!getLattice(operand)->fact)
        return;
      gaveUp |= operands.emplace_back(*getLattice(operand)->fact).gaveUp;
    }

    std::optional<ConstantIntRanges> range = inferRange(op, operands);
    if (range)
      return set(result, getInteger(type, *range,
                                    inferTrailingZeros(op, operands), gaveUp));
    for (Value unknown : op->getResults())
      setUnknown(unknown, /*isFromOutside=*/false);
  }

  static std::optional<ConstantIntRanges> inferRange(Operation *op,
                                                     ArrayRef<Fact> operands) {
    if (op->getNumResults() != 1 || !getWidth(op->getResult(0).getType()) ||
        !llvm::all_of(operands,
                      [](const Fact &fact) { return !!fact.range; }) ||
        llvm::any_of(op->getOperandTypes(), llvm::IsaPred<BaseMemRefType>))
      return std::nullopt;
    if (isa<arith::DivSIOp, arith::DivUIOp, arith::CeilDivSIOp,
            arith::CeilDivUIOp, arith::FloorDivSIOp, arith::RemSIOp,
            arith::RemUIOp>(op))
      return inferDivision(op, *operands[0].range, *operands[1].range);

    std::optional<ConstantIntRanges> range;
    // The ranges of `affine` and `index` ops are not those of 64-bit integers.
    auto inference = dyn_cast<InferIntRangeInterface>(op);
    if (inference && isa<arith::ArithDialect>(op->getDialect()))
      inference.inferResultRangesFromOptional(
          llvm::map_to_vector(
              operands,
              [](const Fact &fact) { return IntegerValueRange(*fact.range); }),
          [&](Value, const IntegerValueRange &inferred) {
            if (!inferred.isUninitialized())
              range = inferred.getValue();
          });
    return range;
  }

  void visitCounter(const ElementFlows::Counter &counter) override {
    Type type = counter.value.getType();
    if (!counter.end)
      return set(counter.value, getIndices(type, kMaxExtent - 1));
    auto get = [&](OpFoldResult bound) -> std::optional<Fact> {
      if (auto value = dyn_cast<Value>(bound))
        return getLattice(value)->fact;
      return getConstant(type, cast<Attribute>(bound));
    };
    auto first = get(counter.first), end = get(counter.end),
         step = get(counter.step);
    if (!first || !end || !step)
      return;

    bool isSigned = !counter.isUnsigned;
    APInt least = isSigned ? first->range->smin() : first->range->umin();
    APInt limit = isSigned ? end->range->smax() : end->range->umax();
    // If the loop cannot run, any answer is right.
    APInt most =
        (isSigned ? least.slt(limit) : least.ult(limit)) ? limit - 1 : least;
    if (first->constant && step->constant && !step->range->umin().isZero())
      most -= (most - least).urem(step->range->umin());
    set(counter.value,
        getInteger(type, ConstantIntRanges::range(least, most, isSigned),
                   std::min(first->trailingZeros, step->trailingZeros),
                   first->gaveUp || end->gaveUp));
  }
};
} // namespace

Facts::Facts(Operation *root) {
  solver.load<FactAnalysis>();
  [[maybe_unused]] LogicalResult result = solver.initializeAndRun(root);
  assert(succeeded(result) && "no visit can fail");
}

Fact Facts::get(Value value) const {
  const auto *lattice = solver.lookupState<FactLattice>(value);
  return lattice && lattice->fact
             ? *lattice->fact
             : Fact::getUnknown(value.getType(), /*gaveUp=*/true);
}
