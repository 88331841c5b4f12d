//===- Float.cpp - Floating-point arithmetic ------------------------------===//
//
// The 16-bit formats are computed in f32, which is wide enough that rounding
// twice does no harm. The .approx instructions give what libm does, which lies
// within the error that the ISA allows them.
//
//===----------------------------------------------------------------------===//

#include "simulator/instructions/Float.h"

#include "simulator/Support.h"
#include "simulator/instructions/Decoder.h"
#include "simulator/instructions/Lanewise.h"
#include "simulator/machine/Kernel.h"
#include "simulator/ptx/Syntax.h"

#include <array>
#include <cfenv>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <vector>

namespace raddle::sim {

/// `function` on f32 values, applied to both halves of a row. The upper half of
/// an unpacked operand is never read, so it may hold anything.
template <unsigned Arity, typename Function>
static Handler halfHandler(Type type, Function) {
  return forHalf(type, []<typename Format>() {
    return uniformHandler<uint32_t, Arity>([](auto... pairs) {
      auto half = [&](unsigned shift) -> uint32_t {
        return Format::narrow(Function()(Format::widen(pairs >> shift)...));
      };
      return half(0) | half(16) << 16;
    });
  });
}

template <unsigned Arity, typename Function>
static Handler floatHandler(Type type, Function function) {
  if (type == Type::F32)
    return uniformHandler<float, Arity>(function);
  if (type == Type::F64)
    return uniformHandler<double, Arity>(function);
  return isHalf(type) ? halfHandler<Arity>(type, function) : nullptr;
}

template <typename T>
static T flush(T value, T leastNormal) {
  return std::abs(value) < leastNormal ? std::copysign(T{0}, value) : value;
}

Handler flushSubnormals(Type type) {
  if (type == Type::F16 || type == Type::F16x2)
    return halfHandler<1>(type, [](float x) { return flush(x, 0x1p-14F); });
  return floatHandler<1>(type, []<typename T>(T x) {
    return flush(x, std::numeric_limits<T>::min());
  });
}

Handler widenHalf(Type type) {
  return forHalf(type, []<typename Format>() {
    return handler<float, uint16_t>(
        [](uint16_t bits) { return Format::widen(bits); });
  });
}

void emitClamps(Decoder &decoder, Slot slot, Type type) {
  if (decoder.take("sat"))
    decoder.emit(floatHandler<1>(type,
                                 []<typename T>(T x) {
                                   const T belowOne = x > 0 ? x : T{0};
                                   return x > 1 ? T{1} : belowOne;
                                 }),
                 {slot, slot});
  if (decoder.take("relu"))
    decoder.emit(floatHandler<1>(
                     type, []<typename T>(T x) { return x <= 0 ? T{0} : x; }),
                 {slot, slot});
}

Rounding takeRounding(Decoder &decoder) {
  return static_cast<Rounding>(
      decoder.takeAny({"rn", "rz", "rm", "rp"}).value_or(0));
}

static void setRounding(Warp &, const Instruction &instruction, Mask) {
  std::fesetround(static_cast<int>(instruction.immediate));
}

void emitRounding(Decoder &decoder, Rounding rounding) {
  constexpr std::array kModes{FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD,
                              FE_UPWARD};
  if (rounding != Rounding::Nearest)
    decoder.emit(setRounding).immediate =
        kModes[static_cast<unsigned>(rounding)];
}

void emitNearest(Decoder &decoder, Rounding rounding) {
  if (rounding != Rounding::Nearest)
    decoder.emit(setRounding).immediate = FE_TONEAREST;
}

/// Emits `run` with all that the modifiers add to it.
static void emitArithmetic(Decoder &decoder, unsigned arity, Handler run) {
  const Type type = decoder.takeType();
  const Rounding rounding = takeRounding(decoder);
  const bool flushes = decoder.take("ftz");
  if (decoder.operandCount() != arity + 1)
    decoder.fail("expected ", arity + 1, " operands");
  const Slot result = decoder.result(0, type);
  std::vector<Slot> operands{result};
  while (operands.size() <= arity) {
    const Slot source = decoder.source(operands.size(), type);
    operands.push_back(
        flushes ? decoder.compute(flushSubnormals(type), type, {source})
                : source);
  }
  emitRounding(decoder, rounding);
  decoder.emit(run, operands);
  emitNearest(decoder, rounding);
  if (flushes)
    decoder.emit(flushSubnormals(type), {result, result});
  emitClamps(decoder, result, type);
}

template <unsigned Arity, typename Function>
static void decodeArithmetic(Decoder &decoder, Function function) {
  emitArithmetic(decoder, Arity,
                 floatHandler<Arity>(decoder.peekType(), function));
}

template <typename Function>
static void decodeApproximation(Decoder &decoder, Function function) {
  decoder.takeOne({"approx"});
  decodeArithmetic<1>(decoder, function);
}

void decodeFloatAdd(Decoder &decoder) {
  decodeArithmetic<2>(decoder, [](auto a, auto b) { return a + b; });
}

void decodeFloatSub(Decoder &decoder) {
  decodeArithmetic<2>(decoder, [](auto a, auto b) { return a - b; });
}

void decodeFloatMul(Decoder &decoder) {
  decodeArithmetic<2>(decoder, [](auto a, auto b) { return a * b; });
}

void decodeFloatFma(Decoder &decoder) {
  const Type type = decoder.peekType();
  auto fused = [](auto a, auto b, auto c) { return std::fma(a, b, c); };
  auto ofHalves = [](double a, double b, double c) {
    // The product is exact, but may be far below a sum that is a tie.
    const double product = a * b, sum = product + c;
    const double share = sum - product;
    const double error = (product - (sum - share)) + (c - share);
    const double nudge = std::copysign(sum * 0x1p-50, error);
    return roundToOdd(error < 0 || error > 0 ? sum + nudge : sum);
  };
  emitArithmetic(decoder, 3,
                 isHalf(type)        ? halfHandler<3>(type, ofHalves)
                 : type == Type::F64 ? uniformHandler<double, 3>(fused)
                                     : uniformHandler<float, 3>(fused));
}

void decodeFloatDiv(Decoder &decoder) {
  decoder.takeAny({"approx", "full"});
  decodeArithmetic<2>(decoder, [](auto a, auto b) { return a / b; });
}

void decodeFloatAbs(Decoder &decoder) {
  decodeArithmetic<1>(decoder, [](auto x) { return std::abs(x); });
}

void decodeFloatNeg(Decoder &decoder) {
  decodeArithmetic<1>(decoder, [](auto x) { return -x; });
}

namespace {
/// -0 is below +0. A NaN wins if `PropagatesNan`, and otherwise loses.
template <bool IsMax, bool PropagatesNan>
struct Extreme {
  template <std::floating_point T>
  T operator()(T a, T b) const {
    const bool aIsBelow = a < b || (a == b && std::signbit(a));
    const T ordered = aIsBelow == IsMax ? b : a;
    if (PropagatesNan)
      return std::isunordered(a, b) ? a + b : ordered;
    const T unlessBIsNan = std::isnan(b) ? a : ordered;
    return std::isnan(a) ? b : unlessBIsNan;
  }
};
} // namespace

template <bool IsMax>
static void decodeExtreme(Decoder &decoder) {
  if (decoder.take("NaN"))
    decodeArithmetic<2>(decoder, Extreme<IsMax, true>());
  else
    decodeArithmetic<2>(decoder, Extreme<IsMax, false>());
}

void decodeFloatMin(Decoder &decoder) { decodeExtreme<false>(decoder); }
void decodeFloatMax(Decoder &decoder) { decodeExtreme<true>(decoder); }

static void decodeCopysign(Decoder &decoder) {
  const Type type = decoder.takeType({Type::F32, Type::F64});
  decoder.emitPlain(forRow(type,
                           []<typename T>() {
                             return handler<T, T, T>([](T sign, T magnitude) {
                               constexpr T kRest = ~T{0} >> 1;
                               return (sign & ~kRest) | (magnitude & kRest);
                             });
                           }),
                    type, {type, type});
}

Rules floatRules() {
  return {
      {"fma", decodeFloatFma},
      {"copysign", decodeCopysign},
      {"rcp",
       [](Decoder &decoder) {
         decoder.take("approx");
         decodeArithmetic<1>(decoder, [](auto x) { return 1 / x; });
       }},
      {"sqrt",
       [](Decoder &decoder) {
         decoder.take("approx");
         decodeArithmetic<1>(decoder, [](auto x) { return std::sqrt(x); });
       }},
      {"rsqrt",
       [](Decoder &decoder) {
         decodeApproximation(decoder, []<typename T>(T x) {
           return static_cast<T>(1 / std::sqrt(double{x}));
         });
       }},
      {"ex2",
       [](Decoder &decoder) {
         decodeApproximation(decoder, [](auto x) { return std::exp2(x); });
       }},
      {"lg2",
       [](Decoder &decoder) {
         decodeApproximation(decoder, [](auto x) { return std::log2(x); });
       }},
      {"sin",
       [](Decoder &decoder) {
         decodeApproximation(decoder, [](auto x) { return std::sin(x); });
       }},
      {"cos",
       [](Decoder &decoder) {
         decodeApproximation(decoder, [](auto x) { return std::cos(x); });
       }},
      {"tanh",
       [](Decoder &decoder) {
         decodeApproximation(decoder, [](auto x) { return std::tanh(x); });
       }},
  };
}

} // namespace raddle::sim
