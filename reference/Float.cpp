//===- Float.cpp - Floating-point ops of arith and math -------------------===//
//
// Every op computes in double, with the C library, and rounds once to its
// type. Fast-math flags allow other answers; they require none.
//
//===----------------------------------------------------------------------===//

#include "reference/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/APFloat.h"
#include "llvm/ADT/APSInt.h"
#include "llvm/ADT/StringSwitch.h"

#include <cmath>
#include <limits>

using namespace mlir;

namespace raddle::reference {

static Type getOperandType(const Wiring &wiring) {
  return getElementTypeOrSelf(wiring.op->getOperand(0));
}

static Type getResultType(const Wiring &wiring) {
  return getElementTypeOrSelf(wiring.op->getResult(0));
}

static const llvm::fltSemantics &getSemantics(Type type) {
  return cast<FloatType>(type).getFloatSemantics();
}

static APFloat toAPFloat(Type type, Bits bits) {
  return {getSemantics(type), APInt(getWidth(type), bits)};
}

static Bits toBits(const APFloat &value) {
  return value.bitcastToAPInt().getZExtValue();
}

/// The step that sets each lane of the result to `function(lane)`.
template <typename Function>
static Step onLanes(const Wiring &wiring, Function function) {
  return [function, out = wiring.out[0], lanes = wiring.lanes] {
    for (size_t i = 0, count = *lanes; i < count; ++i)
      out[i] = function(i);
    return success();
  };
}

template <typename Function>
static Step unary(const Wiring &w, Function function) {
  return onLanes(w, [function, a = w.in[0], in = FloatFormat(getOperandType(w)),
                     out = FloatFormat(getResultType(w))](size_t i) {
    return out.round(function(in.toDouble(a[i])));
  });
}

template <typename Function>
static Step binary(const Wiring &w, Function function) {
  return onLanes(w, [function, a = w.in[0], b = w.in[1],
                     format = FloatFormat(getResultType(w))](size_t i) {
    return format.round(function(format.toDouble(a[i]), format.toDouble(b[i])));
  });
}

/// IEEE 754's maximum: NaN wins, and +0 is above -0.
static double maximum(double a, double b) {
  if (std::isunordered(a, b))
    return std::numeric_limits<double>::quiet_NaN();
  return a > b || (a == b && std::signbit(b)) ? a : b;
}

static double minimum(double a, double b) { return -maximum(-a, -b); }

using Unary = double (*)(double);
using Binary = double (*)(double, double);

static Unary getUnaryFunction(Operation *op) {
  return llvm::StringSwitch<Unary>(op->getName().getStringRef())
      .Case("arith.negf", [](double a) { return -a; })
      .Case("math.absf", std::fabs)
      .Case("math.acos", std::acos)
      .Case("math.acosh", std::acosh)
      .Case("math.asin", std::asin)
      .Case("math.asinh", std::asinh)
      .Case("math.atan", std::atan)
      .Case("math.atanh", std::atanh)
      .Case("math.cbrt", std::cbrt)
      .Case("math.ceil", std::ceil)
      .Case("math.cos", std::cos)
      .Case("math.cosh", std::cosh)
      .Case("math.erf", std::erf)
      .Case("math.erfc", std::erfc)
      .Case("math.exp", std::exp)
      .Case("math.exp2", std::exp2)
      .Case("math.expm1", std::expm1)
      .Case("math.floor", std::floor)
      .Case("math.log", std::log)
      .Case("math.log10", std::log10)
      .Case("math.log1p", std::log1p)
      .Case("math.log2", std::log2)
      .Case("math.round", std::round)
      .Case("math.roundeven", std::nearbyint)
      .Case("math.rsqrt", [](double a) { return 1 / std::sqrt(a); })
      .Case("math.sin", std::sin)
      .Case("math.sinh", std::sinh)
      .Case("math.sqrt", std::sqrt)
      .Case("math.tan", std::tan)
      .Case("math.tanh", std::tanh)
      .Case("math.trunc", std::trunc)
      .Default(nullptr);
}

static Binary getBinaryFunction(Operation *op) {
  return llvm::StringSwitch<Binary>(op->getName().getStringRef())
      .Case("arith.maximumf", maximum)
      .Case("arith.maxnumf", std::fmax)
      .Case("arith.minimumf", minimum)
      .Case("arith.minnumf", std::fmin)
      .Case("arith.remf", std::fmod)
      .Case("math.atan2", std::atan2)
      .Case("math.copysign", std::copysign)
      .Case("math.powf", std::pow)
      .Default(nullptr);
}

static bool compare(arith::CmpFPredicate predicate, double a, double b) {
  using enum arith::CmpFPredicate;
  switch (predicate) {
  case AlwaysFalse:
    return false;
  case OEQ:
    return a == b;
  case OGT:
    return a > b;
  case OGE:
    return a >= b;
  case OLT:
    return a < b;
  case OLE:
    return a <= b;
  case ONE:
    return std::islessgreater(a, b);
  case ORD:
    return !std::isunordered(a, b);
  case UEQ:
    return !std::islessgreater(a, b);
  case UGT:
    return !std::islessequal(a, b);
  case UGE:
    return !std::isless(a, b);
  case ULT:
    return !std::isgreaterequal(a, b);
  case ULE:
    return !std::isgreater(a, b);
  case UNE:
    return a != b;
  case UNO:
    return std::isunordered(a, b);
  case AlwaysTrue:
    return true;
  }
  llvm_unreachable("unknown predicate");
}

static Step decodeTest(const Wiring &w) {
  Type type = getOperandType(w);
  if (auto op = dyn_cast<arith::CmpFOp>(w.op))
    return onLanes(w, [predicate = op.getPredicate(),
                       format = FloatFormat(type), a = w.in[0],
                       b = w.in[1]](size_t i) {
      return compare(predicate, format.toDouble(a[i]), format.toDouble(b[i]));
    });
  auto classify = [&](bool (APFloat::*test)() const) {
    return onLanes(w, [=, a = w.in[0]](size_t i) {
      return (toAPFloat(type, a[i]).*test)();
    });
  };
  if (isa<math::IsFiniteOp>(w.op))
    return classify(&APFloat::isFinite);
  if (isa<math::IsInfOp>(w.op))
    return classify(&APFloat::isInfinity);
  if (isa<math::IsNaNOp>(w.op))
    return classify(&APFloat::isNaN);
  if (isa<math::IsNormalOp>(w.op))
    return classify(&APFloat::isNormal);
  return nullptr;
}

static llvm::RoundingMode getRounding(arith::RoundingMode mode) {
  switch (mode) {
  case arith::RoundingMode::to_nearest_even:
    return llvm::RoundingMode::NearestTiesToEven;
  case arith::RoundingMode::downward:
    return llvm::RoundingMode::TowardNegative;
  case arith::RoundingMode::upward:
    return llvm::RoundingMode::TowardPositive;
  case arith::RoundingMode::toward_zero:
    return llvm::RoundingMode::TowardZero;
  case arith::RoundingMode::to_nearest_away:
    return llvm::RoundingMode::NearestTiesToAway;
  }
  llvm_unreachable("unknown rounding mode");
}

/// A double would round a wide integer twice, so these go through APFloat. A
/// float that no integer can hold gives poison; here it saturates.
static Step decodeConversion(const Wiring &w) {
  Type from = getOperandType(w);
  Type to = getResultType(w);
  const Bits *a = w.in[0];
  if (auto op = dyn_cast<arith::TruncFOp>(w.op); op && op.getRoundingmode())
    return onLanes(w, [=, mode = getRounding(*op.getRoundingmode())](size_t i) {
      APFloat value = toAPFloat(from, a[i]);
      bool losesInfo = false;
      value.convert(getSemantics(to), mode, &losesInfo);
      return toBits(value);
    });
  if (isa<arith::ExtFOp, arith::TruncFOp>(w.op))
    return unary(w, [](double value) { return value; });
  if (isa<arith::SIToFPOp, arith::UIToFPOp>(w.op))
    return onLanes(w, [=, isSigned = isa<arith::SIToFPOp>(w.op)](size_t i) {
      APFloat value(getSemantics(to));
      value.convertFromAPInt(APInt(getWidth(from), a[i]), isSigned,
                             APFloat::rmNearestTiesToEven);
      return toBits(value);
    });
  if (isa<arith::FPToSIOp, arith::FPToUIOp>(w.op))
    return onLanes(w, [=, isUnsigned = isa<arith::FPToUIOp>(w.op)](size_t i) {
      llvm::APSInt value(getWidth(to), isUnsigned);
      bool isExact = false;
      toAPFloat(from, a[i])
          .convertToInteger(value, APFloat::rmTowardZero, &isExact);
      return value.getZExtValue();
    });
  return nullptr;
}

static Step decodeSincos(const Wiring &w) {
  Wiring second = w;
  second.out = {w.out[1]};
  return [sine = unary<Unary>(w, std::sin),
          cosine = unary<Unary>(second, std::cos)] {
    return success(succeeded(sine()) && succeeded(cosine()));
  };
}

Step decodeFloatOp(const Wiring &w) {
  Operation *op = w.op;
  if (isa<arith::AddFOp>(op))
    return binary(w, std::plus());
  if (isa<arith::SubFOp>(op))
    return binary(w, std::minus());
  if (isa<arith::MulFOp>(op))
    return binary(w, std::multiplies());
  if (isa<arith::DivFOp>(op))
    return binary(w, std::divides());
  if (Unary function = getUnaryFunction(op))
    return unary(w, function);
  if (Binary function = getBinaryFunction(op))
    return binary(w, function);
  if (isa<math::SincosOp>(op))
    return decodeSincos(w);

  Type type = getOperandType(w);
  FloatFormat format(type);
  if (isa<math::FmaOp>(op))
    return onLanes(w, [type, in = w.in](size_t i) {
      APFloat value = toAPFloat(type, in[0][i]);
      value.fusedMultiplyAdd(toAPFloat(type, in[1][i]),
                             toAPFloat(type, in[2][i]),
                             APFloat::rmNearestTiesToEven);
      return toBits(value);
    });
  if (isa<math::ClampFOp>(op))
    return onLanes(w, [format, in = w.in](size_t i) {
      auto get = [&](int operand) { return format.toDouble(in[operand][i]); };
      return format.round(maximum(minimum(get(0), get(2)), get(1)));
    });
  if (auto power = dyn_cast<math::FPowIOp>(op))
    return onLanes(w, [format, in = w.in,
                       exponents = IntFormat(
                           getElementTypeOrSelf(power.getRhs()))](size_t i) {
      auto exponent = static_cast<double>(exponents.toSigned(in[1][i]));
      return format.round(std::pow(format.toDouble(in[0][i]), exponent));
    });
  if (Step step = decodeTest(w))
    return step;
  return decodeConversion(w);
}

} // namespace raddle::reference
