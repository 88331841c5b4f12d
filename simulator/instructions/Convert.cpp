//===- Convert.cpp - mov, cvt and the conversions of addresses ------------===//

#include "simulator/instructions/Decoder.h"
#include "simulator/instructions/Float.h"
#include "simulator/instructions/Lanewise.h"
#include "simulator/machine/Access.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Memory.h"
#include "simulator/ptx/Syntax.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <type_traits>

namespace raddle::sim {

Handler copyRow(Type type) {
  return forRow(type,
                []<typename T>() { return handler<T, T>(std::identity()); });
}

Handler convertInteger(Type to, Type from) {
  if (bytesOf(to) < 4) {
    const bool wide = bytesOf(from) == 8;
    if (bytesOf(from) < bytesOf(to) && isSigned(from))
      return isSigned(to) ? handler<int16_t, int8_t>(std::identity())
                          : handler<uint16_t, int8_t>(std::identity());
    if (bytesOf(from) < bytesOf(to))
      return handler<uint16_t, uint8_t>(std::identity());
    return forAnyInteger(to, [wide]<typename To>() {
      return wide ? handler<To, uint64_t>(std::identity())
                  : handler<To, uint32_t>(std::identity());
    });
  }
  return forRow(to, [from]<typename To>() {
    return forAnyInteger(from, []<typename From>() {
      return handler<To, From>(std::identity());
    });
  });
}

static Type partOf(Decoder &decoder, Type whole, size_t parts) {
  if (parts != 2 && parts != 4)
    decoder.fail("expected two or four parts");
  const size_t bytes = bytesOf(whole) / parts;
  return std::array{Type::B8, Type::B16, Type::B32}[bytes / 2];
}

static void decodeUnpack(Decoder &decoder, Type type) {
  const auto &parts = decoder.operand(0).elements;
  const Type part = partOf(decoder, type, parts.size());
  const Slot whole =
      decoder.compute(copyRow(type), type, {decoder.source(1, type)});
  const Handler run = forRow(type, []<typename T>() {
    return handler<uint32_t, T, uint32_t>(
        [](T value, uint32_t by) { return value >> by % (8 * sizeof(T)); });
  });
  for (size_t index = 0; index < parts.size(); ++index)
    if (parts[index].kind != Operand::Kind::Sink)
      decoder.emit(run, {decoder.result(parts[index], part), whole,
                         decoder.constant(8 * index * bytesOf(part))});
}

/// Joins two values of type `half`.
static Handler joinHalves(Type half) {
  auto join = []<typename T>(T low, T high) {
    return uint64_t{high} << 8 * sizeof(T) | low;
  };
  if (bytesOf(half) == 4)
    return handler<uint64_t, uint32_t, uint32_t>(join);
  return bytesOf(half) == 2 ? handler<uint32_t, uint16_t, uint16_t>(join)
                            : handler<uint16_t, uint8_t, uint8_t>(join);
}

static void decodePack(Decoder &decoder, Type type) {
  const auto &parts = decoder.operand(1).elements;
  const Type part = partOf(decoder, type, parts.size());
  const Type half = partOf(decoder, type, 2);
  auto halfAt = [&](size_t index) {
    if (parts.size() == 2)
      return decoder.source(parts[index], part);
    return decoder.compute(joinHalves(part), half,
                           {decoder.source(parts[2 * index], part),
                            decoder.source(parts[2 * index + 1], part)});
  };
  decoder.emit(joinHalves(half),
               {decoder.result(0, type), halfAt(0), halfAt(1)});
}

static void decodeMov(Decoder &decoder) {
  const Type type = decoder.takeType();
  if (decoder.operand(0).kind == Operand::Kind::List)
    decodeUnpack(decoder, type);
  else if (decoder.operand(1).kind == Operand::Kind::List)
    decodePack(decoder, type);
  else
    decoder.emitPlain(copyRow(type), type, {type});
}

static void decodeIntegerToInteger(Decoder &decoder, Type to, Type from) {
  if (!decoder.take("sat"))
    return decoder.emitPlain(convertInteger(to, from), to, {from});
  const Slot wide = decoder.compute(convertInteger(Type::B64, from), Type::B64,
                                    {decoder.source(1, from)});
  const Handler run = forAnyInteger(to, []<typename To>() {
    return handler<To, uint64_t, bool>([](uint64_t bits, bool hasSign) {
      const __int128_t value =
          hasSign ? __int128_t{static_cast<int64_t>(bits)} : bits;
      return std::clamp<__int128_t>(value, std::numeric_limits<To>::min(),
                                    std::numeric_limits<To>::max());
    });
  });
  decoder.emit(run,
               {decoder.result(0, to), wide, decoder.constant(isSigned(from))});
}

/// Converts a whole number, clamping it to the range of To.
template <typename To, typename From>
static To saturate(From value) {
  using Limits = std::numeric_limits<To>;
  constexpr auto kForNan = static_cast<To>(
      uint64_t{sizeof(To) == 8 || sizeof(From) == 8} << (8 * sizeof(To) - 1));
  constexpr From kBeyond = static_cast<From>(__uint128_t{1} << Limits::digits);
  const bool fits =
      value >= static_cast<From>(Limits::min()) && value < kBeyond;
  const To converted = static_cast<To>(fits ? value : 0);
  const To clamped = value < 0 ? Limits::min() : Limits::max();
  const To otherwise = std::isnan(value) ? kForNan : clamped;
  return fits ? converted : otherwise;
}

static Handler floatToInteger(Type to, Type from) {
  return forAnyInteger(to, [from]<typename To>() {
    auto convert = [](auto value) { return saturate<To>(value); };
    return from == Type::F64 ? handler<To, double>(convert)
                             : handler<To, float>(convert);
  });
}

static Handler integerToFloat(Type to, Type from) {
  return forAnyInteger(from, [to]<typename From>() {
    return to == Type::F64 ? handler<double, From>(std::identity())
                           : handler<float, From>(std::identity());
  });
}

/// Rounds a 64-bit integer to odd, so that an f64 holds it exactly.
static Handler fitInDouble(Type type) {
  return forInteger(type, []<typename T>() {
    return handler<uint64_t, T>([](T value) {
      constexpr uint64_t kExact = uint64_t{1} << 53, kLost = 0x7ff;
      const auto bits = static_cast<uint64_t>(value);
      return (value < 0 ? -bits : bits) < kExact
                 ? bits
                 : (bits | ((bits & kLost) + kLost)) & ~kLost;
    });
  });
}

static Handler roundToWhole(Type type, unsigned rounding) {
  auto make = [type](auto function) {
    return type == Type::F64 ? handler<double, double>(function)
                             : handler<float, float>(function);
  };
  return std::array{make([](auto x) { return std::nearbyint(x); }),
                    make([](auto x) { return std::trunc(x); }),
                    make([](auto x) { return std::floor(x); }),
                    make([](auto x) { return std::ceil(x); })}[rounding];
}

/// Rounds to nearest, and steps to the neighbour if that was the wrong way.
template <typename Format>
static uint16_t narrowDirected(float value, Rounding rounding) {
  const uint16_t nearest = Format::narrow(value);
  const float size = std::abs(Format::widen(nearest));
  const bool away = rounding == (value < 0 ? Rounding::Down : Rounding::Up);
  return away ? nearest + (size < std::abs(value))
              : nearest - (size > std::abs(value));
}

static void emitNarrowing(Decoder &decoder, Type to, Rounding rounding,
                          bool staysFinite, Slot result, Slot value) {
  const Handler run = forHalf(to, [&]<typename Format>() {
    if (rounding == Rounding::Nearest)
      return handler<uint16_t, float>(
          [](float x) { return Format::narrow(x); });
    return handler<uint16_t, float, uint8_t>([](float x, uint8_t mode) {
      return narrowDirected<Format>(x, static_cast<Rounding>(mode));
    });
  });
  decoder.emit(
      run, {result, value, decoder.constant(static_cast<unsigned>(rounding))});
  if (staysFinite)
    decoder.emit(forHalf(to,
                         []<typename Format>() {
                           return handler<uint16_t, uint16_t>([](uint16_t x) {
                             return x - std::isinf(Format::widen(x));
                           });
                         }),
                 {result, result});
}

static void decodeToPair(Decoder &decoder, Type to) {
  const Rounding rounding = takeRounding(decoder);
  const bool staysFinite = decoder.take("satfinite");
  const Slot high = decoder.temporary(), low = decoder.temporary();
  emitNarrowing(decoder, to, rounding, staysFinite, high,
                decoder.source(1, Type::F32));
  emitNarrowing(decoder, to, rounding, staysFinite, low,
                decoder.source(2, Type::F32));
  const Slot result = decoder.result(0, to);
  decoder.emit(joinHalves(Type::B16), {result, low, high});
  emitClamps(decoder, result, to);
}

static void decodeToTf32(Decoder &decoder) {
  constexpr uint32_t kDropped = 0x1fff, kExponent = 0x7f800000;
  const unsigned rounding = decoder.takeOne({"rz", "rna", "rn"});
  decoder.emit(uniformHandler<uint32_t, 2>([](uint32_t bits, uint32_t mode) {
                 if ((bits & kExponent) == kExponent)
                   return bits << 9 ? 0x7fffffff & ~kDropped : bits;
                 const uint32_t tieUp = mode == 1 || bits & (kDropped + 1);
                 return (bits + (mode ? kDropped / 2 + tieUp : 0)) & ~kDropped;
               }),
               {decoder.result(0, Type::B32), decoder.source(1, Type::F32),
                decoder.constant(rounding)});
}

/// Any conversion to or from one float. The value passes through f32 or f64.
static void decodeFloatConversion(Decoder &decoder, Type to, Type from) {
  Rounding rounding = takeRounding(decoder);
  // The host's sequence for an unsigned 0 gives -0 when it rounds down.
  if (isInteger(from) && !isSigned(from) && rounding == Rounding::Down)
    rounding = Rounding::Zero;
  const bool flushes = decoder.take("ftz");
  const Slot result = decoder.result(0, to);
  Slot value = decoder.source(1, from);
  auto step = [&](Handler run, Type next, bool rounds = false) {
    const Slot target = next == to ? result : decoder.temporary(next);
    emitRounding(decoder, rounds ? rounding : Rounding::Nearest);
    decoder.emit(run, {target, value});
    emitNearest(decoder, rounds ? rounding : Rounding::Nearest);
    value = target;
    from = next;
  };

  if (from == Type::F32 && flushes)
    step(flushSubnormals(from), from);
  if (isHalf(from))
    step(widenHalf(from), Type::F32);
  if (isInteger(from) && bytesOf(from) == 8 && isHalf(to))
    step(fitInDouble(from), from);
  if (isInteger(from)) {
    const Type next = to == Type::F32 ? to : Type::F64;
    step(integerToFloat(next, from), next, /*rounds=*/true);
  }
  if (const auto whole = decoder.takeAny({"rni", "rzi", "rmi", "rpi"}))
    step(roundToWhole(from, *whole), from);

  if (isInteger(to)) {
    decoder.take("sat");
    return step(floatToInteger(to, from), to);
  }
  if (isHalf(to)) {
    if (from == Type::F64)
      step(handler<float, double>([](double x) { return roundToOdd(x); }),
           Type::F32);
    emitNarrowing(decoder, to, rounding, decoder.take("satfinite"), result,
                  value);
  } else if (from != to) {
    step(to == Type::F64 ? handler<double, float>(std::identity())
                         : handler<float, double>(std::identity()),
         to, /*rounds=*/true);
  } else if (value != result) {
    step(copyRow(to), to);
  }
  if (to == Type::F32 && flushes)
    step(flushSubnormals(to), to);
  emitClamps(decoder, result, to);
}

static void decodeCvt(Decoder &decoder) {
  const Type to = decoder.takeType();
  const Type from = decoder.takeType();
  if (isInteger(to) && isInteger(from))
    decodeIntegerToInteger(decoder, to, from);
  else if (isPacked(to) && from == Type::F32)
    decodeToPair(decoder, to);
  else if (to == Type::TF32 && from == Type::F32)
    decodeToTf32(decoder);
  else if (isPacked(to) || isPacked(from) || std::max(to, from) == Type::Pred ||
           to == Type::TF32 || from == Type::TF32)
    decoder.fail("unsupported type");
  else
    decodeFloatConversion(decoder, to, from);
}

static void decodeCvta(Decoder &decoder) {
  const bool fromGeneric = decoder.take("to");
  const uint64_t window = windowOf(decoder.takeSpace());
  const Type type = decoder.takeType({Type::U64});
  decoder.emit(uniformHandler<uint64_t, 2>(std::plus()),
               {decoder.result(0, type), decoder.source(1, type),
                decoder.constant(fromGeneric ? -window : window, type)});
}

static void decodeIsspacep(Decoder &decoder) {
  const uint64_t window = windowOf(decoder.takeSpace());
  decoder.emit(handler<bool, uint64_t, uint64_t>([](uint64_t a, uint64_t b) {
                 return (a ^ b) >> kWindowShift == 0;
               }),
               {decoder.result(0, Type::Pred), decoder.source(1, Type::U64),
                decoder.constant(window, Type::U64)});
}

static void decodeMapa(Decoder &decoder) {
  decoder.takeSpace();
  const Type type = decoder.takeType({Type::U32, Type::U64});
  const Handler run = forRow(type, []<typename T>() {
    return handler<T, T, uint32_t>([](uint64_t address, uint32_t rank) {
      return address >> 32 << 32 | sharedAddressIn(rank, address);
    });
  });
  decoder.emitPlain(run, type, {type, Type::U32});
}

Rules convertRules() {
  return {{"mov", decodeMov},
          {"cvt", decodeCvt},
          {"cvta", decodeCvta},
          {"isspacep", decodeIsspacep},
          {"mapa", decodeMapa}};
}

} // namespace raddle::sim
