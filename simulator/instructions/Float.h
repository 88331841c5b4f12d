//===- Float.h - Float formats, rounding and their modifiers --------------===//

#ifndef RADDLE_SIMULATOR_INSTRUCTIONS_FLOAT_H
#define RADDLE_SIMULATOR_INSTRUCTIONS_FLOAT_H

#include "simulator/instructions/Decoder.h"
#include "simulator/machine/Kernel.h"
#include "simulator/ptx/Syntax.h"

#include <bit>
#include <cmath>
#include <cstdint>

namespace raddle::sim {

constexpr uint16_t kCanonicalHalfNan = 0x7fff;

// The 16-bit formats. `narrow` rounds to nearest even.

struct Half {
  static float widen(uint16_t bits) { return std::bit_cast<_Float16>(bits); }
  static uint16_t narrow(float value) {
    const auto bits = std::bit_cast<uint16_t>(static_cast<_Float16>(value));
    return std::isnan(value) ? kCanonicalHalfNan : bits;
  }
};

struct BFloat {
  static float widen(uint16_t bits) {
    return std::bit_cast<float>(uint32_t{bits} << 16);
  }
  static uint16_t narrow(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    return std::isnan(value) ? kCanonicalHalfNan
                             : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
};

/// Rounds so that a second rounding, to a 16-bit format, is as good as one.
inline float roundToOdd(double value) {
  const auto nearest = static_cast<float>(value);
  auto bits = std::bit_cast<uint32_t>(nearest);
  if (nearest < value || nearest > value)
    bits = (bits - (std::abs(nearest) > std::abs(value))) | 1;
  return std::bit_cast<float>(bits);
}

inline bool isPacked(Type type) {
  return type == Type::F16x2 || type == Type::BF16x2;
}
inline bool isHalf(Type type) {
  return type >= Type::F16 && type <= Type::BF16x2;
}

/// Calls `choose<Format>()` for a 16-bit type, packed or not.
template <typename Choose>
Handler forHalf(Type type, Choose choose) {
  return type == Type::F16 || type == Type::F16x2
             ? choose.template operator()<Half>()
             : choose.template operator()<BFloat>();
}

enum class Rounding : uint8_t { Nearest, Zero, Down, Up };

Rounding takeRounding(Decoder &decoder);
/// Sets the host's rounding mode, unless `rounding` is Nearest.
void emitRounding(Decoder &decoder, Rounding rounding);
/// Undoes emitRounding.
void emitNearest(Decoder &decoder, Rounding rounding);

Handler flushSubnormals(Type type);
/// Takes .sat and .relu, and emits them on `slot`.
void emitClamps(Decoder &decoder, Slot slot, Type type);
/// The low half of a row as an f32.
Handler widenHalf(Type type);

/// The float forms of the opcodes that integers have too.
void decodeFloatAdd(Decoder &decoder);
void decodeFloatSub(Decoder &decoder);
void decodeFloatMul(Decoder &decoder);
void decodeFloatFma(Decoder &decoder);
void decodeFloatDiv(Decoder &decoder);
void decodeFloatAbs(Decoder &decoder);
void decodeFloatNeg(Decoder &decoder);
void decodeFloatMin(Decoder &decoder);
void decodeFloatMax(Decoder &decoder);

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_INSTRUCTIONS_FLOAT_H
