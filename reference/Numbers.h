//===- Numbers.h - Scalars as bit patterns ----------------------*- C++ -*-===//
//
// The interpreter holds every scalar as its bit pattern, zero-extended to 64
// bits. Moving data therefore never looks at a type, and a format gives the
// pattern its meaning only where there is arithmetic.
//
// Floats are computed in double and rounded once to their format. For +, -, *,
// / and sqrt that is the correctly rounded result, since a double has more than
// twice the digits of the narrower formats.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_REFERENCE_NUMBERS_H
#define RADDLE_REFERENCE_NUMBERS_H

#include "mlir/IR/Types.h"
#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace raddle::reference {

using Bits = uint64_t;

/// The width of a scalar type. An index has 64 bits.
inline unsigned getWidth(mlir::Type type) {
  return type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
}

/// Whether `type` is index, an integer of 1 to 64 bits, f16, bf16, f32 or f64.
inline bool isElementType(mlir::Type type) {
  if (type.isInteger())
    return getWidth(type) >= 1 && getWidth(type) <= 64;
  return type.isIndex() || type.isF16() || type.isBF16() || type.isF32() ||
         type.isF64();
}

/// Two's complement integers of one width.
class IntFormat {
public:
  explicit IntFormat(mlir::Type type) : spare(64 - getWidth(type)) {}

  unsigned width() const { return 64 - spare; }
  Bits wrap(Bits bits) const { return bits << spare >> spare; }
  int64_t toSigned(Bits bits) const {
    return static_cast<int64_t>(bits << spare) >> spare;
  }

private:
  unsigned spare;
};

/// One of f16, bf16, f32 and f64.
class FloatFormat {
public:
  explicit FloatFormat(mlir::Type type)
      : kind(type.isF16()    ? Kind::F16
             : type.isBF16() ? Kind::BF16
             : type.isF32()  ? Kind::F32
                             : Kind::F64) {}

  /// The exact value of a bit pattern.
  double toDouble(Bits bits) const {
    if (kind == Kind::F32)
      return toFloat(bits);
    if (kind == Kind::F64)
      return std::bit_cast<double>(bits);
    if (kind == Kind::BF16)
      return toFloat(bits << 16);
    // Move the fields to where an f32 has them, then mend the exponent's bias.
    Bits moved = (bits & 0x8000) << 16 | (bits & 0x7fff) << 13;
    if ((bits & 0x7c00) == 0x7c00)
      return toFloat(moved | 0x7f800000);
    return toFloat(moved) * 0x1p112;
  }

  /// The nearest value of the format; a tie goes to the even one.
  Bits round(double value) const {
    if (kind == Kind::F32)
      return std::bit_cast<uint32_t>(static_cast<float>(value));
    if (kind == Kind::F64)
      return std::bit_cast<Bits>(value);
    return kind == Kind::F16 ? roundTo16Bits(value, 10, 15)
                             : roundTo16Bits(value, 7, 127);
  }

private:
  enum class Kind : uint8_t { F16, BF16, F32, F64 };

  static double toFloat(Bits bits) {
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  }

  static Bits roundTo16Bits(double value, int fractionBits, int bias) {
    Bits sign = std::signbit(value) ? 0x8000 : 0;
    Bits infinity = static_cast<Bits>(2 * bias + 1) << fractionBits;
    if (std::isnan(value))
      return sign | infinity | Bits{1} << (fractionBits - 1);
    double size = std::fabs(value);
    int exponent = std::max(
        static_cast<int>(std::bit_cast<Bits>(size) >> 52) - 1023, 1 - bias);
    if (exponent > bias)
      return sign | infinity;
    // Count units in the last place. The count includes the hidden bit, so it
    // carries into the exponent, and from there into infinity, by itself.
    Bits units = std::llrint(std::ldexp(size, fractionBits - exponent));
    return sign |
           ((static_cast<Bits>(exponent + bias - 1) << fractionBits) + units);
  }

  Kind kind;
};

} // namespace raddle::reference

#endif // RADDLE_REFERENCE_NUMBERS_H
