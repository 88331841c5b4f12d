//===- KeyBounds.cpp - The run of keys that a mask leaves -----------------===//

#include "pipeline/Schedule/Attention/KeyBounds.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;
using namespace raddle;
using arith::CmpIPredicate;

/// Greater than any key, and small enough that differences do not overflow.
static constexpr int64_t kFar = int64_t{1} << 60;

std::optional<double> raddle::getFloatConstant(Value value) {
  if (auto extension = value.getDefiningOp<arith::ExtFOp>())
    return getFloatConstant(extension.getIn());
  if (auto truncation = value.getDefiningOp<arith::TruncFOp>()) {
    std::optional<double> wide = getFloatConstant(truncation.getIn());
    return wide && (*wide == 0 || std::isinf(*wide)) ? wide : std::nullopt;
  }
  FloatAttr constant;
  if (!matchPattern(value, m_Constant(&constant)))
    return std::nullopt;
  return constant.getValueAsDouble();
}

static bool dependsOn(Value value, Value source) {
  SetVector<Value> dependents;
  dependents.insert(source);
  for (size_t i = 0; i < dependents.size(); ++i) {
    for (Operation *user : dependents[i].getUsers()) {
      dependents.insert_range(user->getResults());
      for (; user->getBlock() != source.getParentBlock();
           user = user->getParentOp())
        dependents.insert_range(user->getParentOp()->getResults());
    }
  }
  return dependents.contains(value);
}

/// Returns true if `op` converts an integer to a type that holds any key.
static bool isWideCast(Operation *op) {
  if (!isa_and_present<arith::IndexCastOp, arith::ExtSIOp, arith::TruncIOp>(op))
    return false;
  Type type = op->getResult(0).getType();
  return type.isIndex() || type.getIntOrFloatBitWidth() >= 32;
}

/// Returns s if `value` is `s * key`, plus what does not depend on the key.
std::optional<int64_t> KeyBounds::getSlope(Value value) {
  if (value == key)
    return 1;
  if (!dependsOn(value, key))
    return 0;
  Operation *op = value.getDefiningOp();
  if (isWideCast(op))
    return getSlope(op->getOperand(0));
  if (!isa<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op))
    return std::nullopt;
  std::optional<int64_t> lhs = getSlope(op->getOperand(0));
  if (isa<arith::MulIOp>(op)) {
    int64_t factor = getConstantIntValue(op->getOperand(1)).value_or(0);
    return lhs && (factor == 1 || factor == -1) ? std::optional(*lhs * factor)
                                                : std::nullopt;
  }
  std::optional<int64_t> rhs = getSlope(op->getOperand(1));
  if (!lhs || !rhs)
    return std::nullopt;
  return isa<arith::AddIOp>(op) ? *lhs + *rhs : *lhs - *rhs;
}

bool KeyBounds::isKeyOrMore(Value value) const {
  Operation *op = value.getDefiningOp();
  return value == key ||
         ((isWideCast(op) || (isa_and_present<arith::AddIOp>(op) &&
                              getConstantIntValue(op->getOperand(1)) >= 0)) &&
          isKeyOrMore(op->getOperand(0)));
}

Value KeyBounds::widen(Value value, bool isSigned) {
  Type type = builder.getI64Type();
  auto constant = [&](int64_t number) -> Value {
    return arith::ConstantIntOp::create(builder, loc, type, number);
  };
  value = convertScalarToDtype(builder, loc, value, type, !isSigned);
  if (!isSigned)
    return arith::MinUIOp::create(builder, loc, value, constant(kFar));
  value = arith::MinSIOp::create(builder, loc, value, constant(kFar));
  return arith::MaxSIOp::create(builder, loc, value, constant(-kFar));
}

bool KeyBounds::readComparison(CmpIPredicate predicate, Value lhs, Value rhs) {
  using enum CmpIPredicate;
  std::optional<int64_t> left = getSlope(lhs), right = getSlope(rhs);
  if (!left || !right || std::abs(*left - *right) != 1 || predicate == eq ||
      predicate == ne)
    return false;
  bool isSigned = llvm::is_contained({slt, sle, sgt, sge}, predicate);
  bool isStrict = llvm::is_contained({slt, sgt, ult, ugt}, predicate);
  bool isEnd = llvm::is_contained({slt, sle, ult, ule}, predicate);
  if (*left < *right) {
    std::swap(lhs, rhs);
    isEnd = !isEnd;
  }
  if (!isSigned && !isKeyOrMore(lhs))
    return false;

  Value start = widen(lhs, isSigned);
  Value bound =
      arith::SubIOp::create(builder, loc, widen(rhs, isSigned), start);
  if (isEnd != isStrict)
    bound = arith::AddIOp::create(
        builder, loc, bound, arith::ConstantIntOp::create(builder, loc, 1, 64));
  (isEnd ? ends : begins).push_back(bound);
  return true;
}

/// If `value` is one of two constants, returns the condition that picks, and
/// what it is when that is true and when it is false.
static std::optional<std::tuple<Value, double, double>> asChoice(Value value) {
  Operation *op = value.getDefiningOp();
  if (isa_and_present<arith::ExtUIOp, arith::UIToFPOp>(op) &&
      op->getOperand(0).getType().isInteger(1))
    return std::tuple(op->getOperand(0), 1.0, 0.0);
  if (value.getType().isInteger(1))
    return std::tuple(value, 1.0, 0.0);
  auto select = dyn_cast_if_present<arith::SelectOp>(op);
  if (!select)
    return std::nullopt;
  auto read = [](Value arm) -> std::optional<double> {
    if (isa<FloatType>(arm.getType()))
      return getFloatConstant(arm);
    return getConstantIntValue(arm);
  };
  std::optional<double> whenTrue = read(select.getTrueValue()),
                        whenFalse = read(select.getFalseValue());
  if (!whenTrue || !whenFalse)
    return std::nullopt;
  return std::tuple(select.getCondition(), *whenTrue, *whenFalse);
}

/// If `op` tests a value for zero, returns whether it is true for zero.
static std::optional<bool> testsForZero(Operation *op) {
  using Float = arith::CmpFPredicate;
  if (auto compare = dyn_cast<arith::CmpIOp>(op);
      compare && matchPattern(compare.getRhs(), m_Zero()) &&
      llvm::is_contained({CmpIPredicate::eq, CmpIPredicate::ne},
                         compare.getPredicate()))
    return compare.getPredicate() == CmpIPredicate::eq;
  if (auto compare = dyn_cast<arith::CmpFOp>(op);
      compare && getFloatConstant(compare.getRhs()) == 0 &&
      llvm::is_contained({Float::OEQ, Float::UNE}, compare.getPredicate()))
    return compare.getPredicate() == Float::OEQ;
  return std::nullopt;
}

bool KeyBounds::readCondition(Value condition, bool holds) {
  if (std::optional<int64_t> constant = getConstantIntValue(condition))
    return (*constant != 0) == holds;
  Operation *op = condition.getDefiningOp();
  if (!op)
    return false;
  auto readBoth = [&](Value first, bool firstHolds, Value second) {
    bool isWhole = readCondition(first, firstHolds);
    return readCondition(second, holds) && isWhole;
  };
  auto isOpposite = [&](Value arm) {
    return holds ? matchPattern(arm, m_Zero()) : matchPattern(arm, m_One());
  };

  if (isa<arith::XOrIOp>(op) && matchPattern(op->getOperand(1), m_One()))
    return readCondition(op->getOperand(0), !holds);
  if (holds ? isa<arith::AndIOp>(op) : isa<arith::OrIOp>(op))
    return readBoth(op->getOperand(0), holds, op->getOperand(1));
  if (auto select = dyn_cast<arith::SelectOp>(op)) {
    if (isOpposite(select.getFalseValue()))
      return readBoth(select.getCondition(), true, select.getTrueValue());
    return isOpposite(select.getTrueValue()) &&
           readBoth(select.getCondition(), false, select.getFalseValue());
  }
  // As in `tril(ones) == 0`.
  if (std::optional<bool> forZero = testsForZero(op)) {
    auto choice = asChoice(op->getOperand(0));
    if (!choice)
      return false;
    auto [picker, whenTrue, whenFalse] = *choice;
    return (whenTrue == 0) != (whenFalse == 0) &&
           readCondition(picker, ((whenTrue == 0) == *forZero) == holds);
  }
  auto compare = dyn_cast<arith::CmpIOp>(op);
  return compare &&
         readComparison(holds ? compare.getPredicate()
                              : arith::invertPredicate(compare.getPredicate()),
                        compare.getLhs(), compare.getRhs());
}

bool KeyBounds::readAddend(Value addend, double fill) {
  if (std::optional<double> constant = getFloatConstant(addend))
    return *constant == 0;
  Operation *op = addend.getDefiningOp();
  if (isa_and_present<arith::ExtFOp>(op) ||
      (isa_and_present<arith::TruncFOp>(op) && std::isinf(fill)))
    return readAddend(op->getOperand(0), fill);
  if (isa_and_present<arith::AddFOp>(op) && std::isinf(fill)) {
    bool isWhole = readAddend(op->getOperand(0), fill);
    return readAddend(op->getOperand(1), fill) && isWhole;
  }
  auto select = dyn_cast_if_present<arith::SelectOp>(op);
  if (!select)
    return false;
  bool keeps = getFloatConstant(select.getFalseValue()) == fill;
  if (!keeps && getFloatConstant(select.getTrueValue()) != fill)
    return false;
  bool isWhole = readCondition(select.getCondition(), keeps);
  return readAddend(keeps ? select.getTrueValue() : select.getFalseValue(),
                    fill) &&
         isWhole;
}
