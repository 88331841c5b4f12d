//===- Integer.cpp - Integer ops of arith, index and math -----------------===//
//
// Results wrap. Where an op gives poison (a shift by the width or more) any
// value will do; where it is undefined (a division by zero) the call fails.
//
//===----------------------------------------------------------------------===//

#include "reference/Ops.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Index/IR/IndexOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/APInt.h"
#include "llvm/ADT/STLExtras.h"

#include <algorithm>
#include <bit>

using namespace mlir;

namespace raddle::reference {

static IntFormat getFormat(Value value) {
  return IntFormat(getElementTypeOrSelf(value));
}

/// Lifts a function of two unsigned numbers. An op with one operand is given
/// it twice.
template <typename Function>
static Step onUnsigned(const Wiring &wiring, Function function,
                       unsigned result = 0) {
  return [function, a = wiring.in.front(), b = wiring.in.back(),
          out = wiring.out[result], lanes = wiring.lanes,
          format = getFormat(wiring.op->getResult(result))] {
    for (size_t i = 0, count = *lanes; i < count; ++i)
      out[i] = format.wrap(function(a[i], b[i]));
    return success();
  };
}

/// The same for signed numbers.
template <typename Function>
static Step onSigned(const Wiring &wiring, Function function) {
  IntFormat format = getFormat(wiring.op->getOperand(0));
  return onUnsigned(wiring, [=](Bits a, Bits b) -> Bits {
    return function(format.toSigned(a), format.toSigned(b));
  });
}

static Step dividing(const Wiring &wiring, Step divide) {
  return [wiring, divide = std::move(divide)]() -> LogicalResult {
    if (llvm::is_contained(ArrayRef(wiring.in[1], *wiring.lanes), 0))
      return fail(wiring.op) << "integer division by zero";
    return divide();
  };
}

/// Divides, rounding down (-1), toward zero (0) or up (1).
static Bits divide(int64_t a, int64_t b, int direction) {
  if (b == -1) // The one quotient that can overflow.
    return -static_cast<Bits>(a);
  int sign = (a < 0) == (b < 0) ? 1 : -1;
  return a / b + (a % b != 0 && sign == direction ? direction : 0);
}

static Bits power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1)
    return 0;
  Bits result = 1;
  for (Bits factor = base, rest = exponent; rest; rest >>= 1, factor *= factor)
    result *= rest & 1 ? factor : 1;
  return result;
}

static Step decodeDivision(const Wiring &w) {
  Operation *op = w.op;
  auto rounding = [&](int direction) {
    return onSigned(
        w, [=](int64_t a, int64_t b) { return divide(a, b, direction); });
  };
  if (isa<arith::DivSIOp, index::DivSOp>(op))
    return rounding(0);
  if (isa<arith::FloorDivSIOp, index::FloorDivSOp>(op))
    return rounding(-1);
  if (isa<arith::CeilDivSIOp, index::CeilDivSOp>(op))
    return rounding(1);
  if (isa<arith::RemSIOp, index::RemSOp>(op))
    return onSigned(w,
                    [](int64_t a, int64_t b) { return b == -1 ? 0 : a % b; });
  if (isa<arith::DivUIOp, index::DivUOp>(op))
    return onUnsigned(w, std::divides());
  if (isa<arith::CeilDivUIOp, index::CeilDivUOp>(op))
    return onUnsigned(w, [](Bits a, Bits b) { return a / b + (a % b != 0); });
  if (isa<arith::RemUIOp, index::RemUOp>(op))
    return onUnsigned(w, std::modulus());
  return nullptr;
}

static Step decodeComparison(const Wiring &w, arith::CmpIPredicate predicate) {
  using enum arith::CmpIPredicate;
  switch (predicate) {
  case eq:
    return onUnsigned(w, std::equal_to());
  case ne:
    return onUnsigned(w, std::not_equal_to());
  case slt:
    return onSigned(w, std::less());
  case sle:
    return onSigned(w, std::less_equal());
  case sgt:
    return onSigned(w, std::greater());
  case sge:
    return onSigned(w, std::greater_equal());
  case ult:
    return onUnsigned(w, std::less());
  case ule:
    return onUnsigned(w, std::less_equal());
  case ugt:
    return onUnsigned(w, std::greater());
  case uge:
    return onUnsigned(w, std::greater_equal());
  }
  llvm_unreachable("unknown predicate");
}

/// Ops whose second result is what overflowed from the first.
static Step decodeExtended(const Wiring &w) {
  IntFormat format = getFormat(w.op->getOperand(0));
  auto both = [](const Step &low, const Step &high) -> Step {
    return [=] { return success(succeeded(low()) && succeeded(high())); };
  };
  if (isa<arith::AddUIExtendedOp>(w.op)) {
    auto carry = [=](Bits a, Bits b) { return format.wrap(a + b) < a; };
    return both(onUnsigned(w, std::plus()), onUnsigned(w, carry, 1));
  }
  auto *multiplyHigh = isa<arith::MulSIExtendedOp>(w.op)
                           ? llvm::APIntOps::mulhs
                           : llvm::APIntOps::mulhu;
  auto high = [=](Bits a, Bits b) {
    return multiplyHigh(APInt(format.width(), a), APInt(format.width(), b))
        .getZExtValue();
  };
  return both(onUnsigned(w, std::multiplies()), onUnsigned(w, high, 1));
}

static Step decodeBitwise(const Wiring &w) {
  Operation *op = w.op;
  if (isa<arith::AndIOp, index::AndOp>(op))
    return onUnsigned(w, std::bit_and());
  if (isa<arith::OrIOp, index::OrOp>(op))
    return onUnsigned(w, std::bit_or());
  if (isa<arith::XOrIOp, index::XOrOp>(op))
    return onUnsigned(w, std::bit_xor());
  if (isa<arith::ShLIOp, index::ShlOp>(op))
    return onUnsigned(w, [](Bits a, Bits b) { return b < 64 ? a << b : 0; });
  if (isa<arith::ShRUIOp, index::ShrUOp>(op))
    return onUnsigned(w, [](Bits a, Bits b) { return b < 64 ? a >> b : 0; });
  if (isa<arith::ShRSIOp, index::ShrSOp>(op))
    return onSigned(
        w, [](int64_t a, int64_t b) { return a >> std::min<Bits>(b, 63); });
  if (isa<math::CtPopOp>(op))
    return onUnsigned(w, [](Bits a, Bits) { return std::popcount(a); });
  int width = static_cast<int>(getFormat(op->getResult(0)).width());
  if (isa<math::CountLeadingZerosOp>(op))
    return onUnsigned(w,
                      [=](Bits a, Bits) { return width - std::bit_width(a); });
  if (isa<math::CountTrailingZerosOp>(op))
    return onUnsigned(
        w, [=](Bits a, Bits) { return std::min(std::countr_zero(a), width); });
  return nullptr;
}

Step decodeIntegerOp(const Wiring &w) {
  Operation *op = w.op;
  if (isa<arith::AddIOp, index::AddOp>(op))
    return onUnsigned(w, std::plus());
  if (isa<arith::SubIOp, index::SubOp>(op))
    return onUnsigned(w, std::minus());
  if (isa<arith::MulIOp, index::MulOp>(op))
    return onUnsigned(w, std::multiplies());
  if (Step step = decodeDivision(w))
    return dividing(w, std::move(step));
  if (isa<arith::MaxSIOp, index::MaxSOp>(op))
    return onSigned(w, [](int64_t a, int64_t b) { return std::max(a, b); });
  if (isa<arith::MinSIOp, index::MinSOp>(op))
    return onSigned(w, [](int64_t a, int64_t b) { return std::min(a, b); });
  if (isa<arith::MaxUIOp, index::MaxUOp>(op))
    return onUnsigned(w, [](Bits a, Bits b) { return std::max(a, b); });
  if (isa<arith::MinUIOp, index::MinUOp>(op))
    return onUnsigned(w, [](Bits a, Bits b) { return std::min(a, b); });
  if (isa<math::AbsIOp>(op))
    return onSigned(w,
                    [](int64_t a, int64_t) { return llvm::AbsoluteValue(a); });
  if (isa<math::IPowIOp>(op))
    return onSigned(w, power);
  if (isa<arith::AddUIExtendedOp, arith::MulSIExtendedOp,
          arith::MulUIExtendedOp>(op))
    return decodeExtended(w);

  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return decodeComparison(w, compare.getPredicate());
  // The two dialects spell their predicates alike.
  if (auto compare = dyn_cast<index::CmpOp>(op))
    return decodeComparison(w, *arith::symbolizeCmpIPredicate(
                                   index::stringifyEnum(compare.getPred())));

  if (isa<arith::ExtSIOp, arith::IndexCastOp, index::CastSOp>(op))
    return onSigned(w, [](int64_t a, int64_t) { return a; });
  if (isa<arith::ExtUIOp, arith::TruncIOp, arith::IndexCastUIOp, index::CastUOp,
          arith::BitcastOp>(op))
    return onUnsigned(w, [](Bits a, Bits) { return a; });
  if (isa<arith::SelectOp>(op))
    return [w] {
      for (size_t i = 0, count = *w.lanes; i < count; ++i)
        w.out[0][i] = w.in[0][i] ? w.in[1][i] : w.in[2][i];
      return success();
    };
  return decodeBitwise(w);
}

} // namespace raddle::reference
