//===- Integer.cpp - Integer arithmetic, logic and bit fields -------------===//

#include "simulator/instructions/Decoder.h"
#include "simulator/instructions/Float.h"
#include "simulator/instructions/Lanewise.h"
#include "simulator/machine/Kernel.h"
#include "simulator/ptx/Syntax.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <limits>
#include <type_traits>

namespace raddle::sim {

template <typename T>
constexpr unsigned kBits = 8 * sizeof(T);

template <typename T>
using Doubled = std::conditional_t<
    std::is_signed_v<T>,
    std::conditional_t<sizeof(T) == 8, __int128_t, int64_t>,
    std::conditional_t<sizeof(T) == 8, __uint128_t, uint64_t>>;

template <unsigned Arity>
static void emitUniform(Decoder &decoder, Handler run, Type type) {
  if (Arity == 1)
    decoder.emitPlain(run, type, {type});
  else
    decoder.emitPlain(run, type, {type, type});
}

/// An operation that depends on the width and the sign of its type.
template <unsigned Arity, typename Function>
static void decodeTyped(Decoder &decoder, Function = {}) {
  const Type type = decoder.takeType();
  emitUniform<Arity>(decoder,
                     forInteger(type,
                                []<typename T>() {
                                  return uniformHandler<T, Arity>(Function());
                                }),
                     type);
}

template <unsigned Arity, typename Function>
static Handler wrapping(Type type, Function) {
  return forRow(
      type, []<typename T>() { return uniformHandler<T, Arity>(Function()); });
}

/// An operation whose low bits depend only on the low bits of its operands.
template <unsigned Arity, typename Function>
static void decodeWrapping(Decoder &decoder) {
  const Type type = decoder.takeType();
  emitUniform<Arity>(decoder, wrapping<Arity>(type, Function()), type);
}

template <void (&DecodeInteger)(Decoder &), void (&DecodeFloat)(Decoder &)>
static void decodeByType(Decoder &decoder) {
  (isInteger(decoder.peekType()) ? DecodeInteger : DecodeFloat)(decoder);
}

/// The forms for two 16-bit integers in a register, or else `Decode`.
template <typename Function, void (&Decode)(Decoder &)>
static void decodePairsOr(Decoder &decoder) {
  if (decoder.peekType() != Type::U16x2 && decoder.peekType() != Type::S16x2)
    return Decode(decoder);
  auto make = []<typename T>() {
    return uniformHandler<uint32_t, 2>([](uint32_t a, uint32_t b) {
      auto half = [&](unsigned shift) -> uint32_t {
        return static_cast<uint16_t>(Function()(T(a >> shift), T(b >> shift)));
      };
      return half(0) | half(16) << 16;
    });
  };
  const Type type = decoder.takeType();
  decoder.emitPlain(type == Type::S16x2 ? make.template operator()<int16_t>()
                                        : make.template operator()<uint16_t>(),
                    type, {type, type});
}

/// Emits `result` = a + b, or a - b, with the carry flag as the modifiers say.
template <bool Subtracts>
static void emitSum(Decoder &decoder, Type type, Slot a, Slot b,
                    bool readsCarry) {
  const Slot result = decoder.result(0, type);
  const bool writesCarry = decoder.take("cc");
  if (!readsCarry && !writesCarry) {
    using Operation = std::conditional_t<Subtracts, std::minus<>, std::plus<>>;
    decoder.emit(wrapping<2>(type, Operation()), {result, a, b});
    return;
  }
  constexpr auto kSum = []<typename T>(T x, T y, bool carry) {
    return Subtracts ? Doubled<T>{x} - y - carry : Doubled<T>{x} + y + carry;
  };
  using Sum = decltype(kSum);
  const Slot carryIn =
      decoder.compute(copyRow(Type::Pred), Type::Pred,
                      {readsCarry ? decoder.carry() : decoder.constant(0)});
  if (writesCarry)
    decoder.emit(forRow(type,
                        []<typename T>() {
                          return handler<bool, T, T, bool>(
                              [](T x, T y, bool c) {
                                return Sum()(x, y, c) >> kBits<T> != 0;
                              });
                        }),
                 {decoder.carry(), a, b, carryIn});
  decoder.emit(
      forRow(type, []<typename T>() { return handler<T, T, T, bool>(Sum()); }),
      {result, a, b, carryIn});
}

template <bool Subtracts, bool ReadsCarry>
static void decodeSum(Decoder &decoder) {
  if (decoder.take("sat")) {
    const Type type = decoder.takeType({Type::S32});
    decoder.emitPlain(
        handler<int32_t, int32_t, int32_t>([](int64_t a, int64_t b) {
          return std::clamp<int64_t>(Subtracts ? a - b : a + b, INT32_MIN,
                                     INT32_MAX);
        }),
        type, {type, type});
    return;
  }
  const Type type = decoder.takeType();
  const Slot a = decoder.source(1, type), b = decoder.source(2, type);
  emitSum<Subtracts>(decoder, type, a, b, ReadsCarry);
}

namespace {
struct Product {
  Handler run;
  Type factors, type;
};
} // namespace

static Product takeProduct(Decoder &decoder) {
  enum : uint8_t { Low, High, Wide };
  const unsigned part = decoder.takeOne({"lo", "hi", "wide"});
  const Type type = decoder.takeType();
  if (part == Low)
    return {wrapping<2>(type, std::multiplies()), type, type};
  if (part == High)
    return {forInteger(type,
                       []<typename T>() {
                         return handler<T, T, T>([](T a, T b) {
                           return Doubled<T>{a} * b >> kBits<T>;
                         });
                       }),
            type, type};
  return {
      forInteger(type,
                 []<typename T>() -> Handler {
                   using Result =
                       std::conditional_t<sizeof(T) == 2, uint32_t, uint64_t>;
                   if constexpr (sizeof(T) == 8)
                     return nullptr;
                   else
                     return handler<Result, T, T>([](T a, T b) {
                       return static_cast<Result>(a) * static_cast<Result>(b);
                     });
                 }),
      type, bytesOf(type) == 2 ? Type::B32 : Type::B64};
}

static void decodeMul(Decoder &decoder) {
  const Product product = takeProduct(decoder);
  decoder.emitPlain(product.run, product.type,
                    {product.factors, product.factors});
}

template <bool ReadsCarry>
static void decodeMad(Decoder &decoder) {
  const auto [run, factors, type] = takeProduct(decoder);
  const Slot a = decoder.source(1, factors), b = decoder.source(2, factors);
  const Slot product = decoder.compute(run, type, {a, b});
  emitSum<false>(decoder, type, product, decoder.source(3, type), ReadsCarry);
}

static void decodeMul24(Decoder &decoder) {
  const Type type = decoder.takeType({Type::U32, Type::S32});
  const unsigned high = decoder.takeOne({"lo", "hi"});
  const Slot a = decoder.source(1, type), b = decoder.source(2, type);
  decoder.emit(
      forInteger(type,
                 []<typename T>() {
                   return handler<T, T, T, uint32_t>([](T x, T y, uint32_t by) {
                     return Doubled<T>(T(x << 8) >> 8) * (T(y << 8) >> 8) >>
                            (by & 16);
                   });
                 }),
      {decoder.result(0, type), a, b, decoder.constant(high ? 16 : 0)});
}

/// The ISA leaves a division by zero open; here, as on a GPU, it gives -1.
template <typename T>
static T quotient(T a, T b) {
  if constexpr (sizeof(T) == 8) {
    if (std::is_signed_v<T> && b == T(-1))
      return -a;
    return b == 0 ? T(-1) : a / b;
  } else {
    // Exact, and unlike an integer division it vectorizes.
    const double exact = static_cast<double>(a) / (b == 0 ? 1 : b);
    const T whole =
        static_cast<T>(std::min<double>(exact, std::numeric_limits<T>::max()));
    if (std::is_signed_v<T> && b == T(-1))
      return -a;
    return b == 0 ? T(-1) : whole;
  }
}

static void decodeDiv(Decoder &decoder) {
  decodeTyped<2>(decoder, [](auto a, auto b) { return quotient(a, b); });
}

static void decodeRem(Decoder &decoder) {
  decodeTyped<2>(decoder, []<typename T>(T a, T b) {
    return b == 0 ? T(-1) : T(a - quotient(a, b) * b);
  });
}

static void decodeAbs(Decoder &decoder) {
  decodeTyped<1>(decoder, [](auto x) { return x < 0 ? -x : x; });
}

static void decodeSad(Decoder &decoder) {
  const Type type = decoder.takeType();
  const Handler run = forInteger(type, []<typename T>() {
    return uniformHandler<T, 3>(
        [](T a, T b, T sum) { return sum + (a < b ? b - a : a - b); });
  });
  decoder.emitPlain(run, type, {type, type, type});
}

namespace {
template <bool IsMax>
struct Extreme {
  template <typename T>
  T operator()(T a, T b) const {
    return (a < b) == IsMax ? b : a;
  }
};
} // namespace

template <bool IsMax>
static void decodeExtreme(Decoder &decoder) {
  const Type type = decoder.peekType();
  decodeTyped<2>(decoder, Extreme<IsMax>());
  if (!decoder.take("relu"))
    return;
  const Slot result = decoder.result(0, type);
  decoder.emit(
      handler<int32_t, int32_t>([](int32_t x) { return std::max(x, 0); }),
      {result, result});
}

/// An amount beyond the width shifts everything out.
template <bool Left>
static void decodeShift(Decoder &decoder) {
  const Type type = decoder.takeType();
  const Handler run = forInteger(type, []<typename T>() {
    return handler<T, T, uint32_t>([](T value, uint32_t amount) -> T {
      const unsigned clamped = std::min(amount, kBits<T> - 1);
      if (!Left && std::is_signed_v<T>)
        return value >> clamped;
      const T shifted = Left ? value << clamped : value >> clamped;
      return amount == clamped ? shifted : 0;
    });
  });
  decoder.emitPlain(run, type, {type, Type::U32});
}

template <bool Left, bool Clamps>
static Handler funnelShift() {
  return uniformHandler<uint32_t, 3>(
      [](uint32_t low, uint32_t high, uint32_t amount) {
        const uint64_t both = uint64_t{high} << 32 | low;
        amount = Clamps ? std::min(amount, 32U) : amount % 32;
        return Left ? both << amount >> 32 : both >> amount;
      });
}

template <bool Left>
static void decodeFunnelShift(Decoder &decoder) {
  const Type type = decoder.takeType({Type::B32});
  decoder.emitPlain(decoder.takeOne({"wrap", "clamp"})
                        ? funnelShift<Left, true>()
                        : funnelShift<Left, false>(),
                    type, {type, type, type});
}

/// `count` ones, or as many as fit.
template <typename T>
static T lowBits(unsigned count) {
  return count >= kBits<T> ? ~T{0} : (T{1} << count % kBits<T>)-1;
}

static void decodeBfe(Decoder &decoder) {
  const Type type =
      decoder.takeType({Type::U32, Type::S32, Type::U64, Type::S64});
  const Handler run = forInteger(type, []<typename T>() {
    return handler<T, T, uint8_t, uint8_t>(
        [](T value, unsigned start, unsigned length) -> Stored<T> {
          constexpr unsigned kLast = kBits<T> - 1;
          const auto field = lowBits<Stored<T>>(length);
          const Stored<T> shifted = value >> std::min(start, kLast);
          if (!std::is_signed_v<T>)
            return start > kLast ? 0 : shifted & field;
          const bool negative =
              length && (value >> std::min(start + length - 1, kLast) & 1);
          return negative ? shifted | ~field : shifted & field;
        });
  });
  decoder.emitPlain(run, type, {type, Type::U32, Type::U32});
}

static void decodeBfi(Decoder &decoder) {
  const Type type = decoder.takeType({Type::B32, Type::B64});
  const Handler run = forRow(type, []<typename T>() {
    return handler<T, T, T, uint8_t, uint8_t>(
        [](T bits, T into, unsigned start, unsigned length) {
          const T field = lowBits<T>(start + length) & ~lowBits<T>(start);
          return (into & ~field) | (bits << start % kBits<T> & field);
        });
  });
  decoder.emitPlain(run, type, {type, type, Type::U32, Type::U32});
}

static void decodeBmsk(Decoder &decoder) {
  const Type type = decoder.takeType({Type::B32});
  auto field = [](uint32_t start, uint32_t length) {
    return lowBits<uint32_t>(std::min(start, 32U) + std::min(length, 32U)) &
           ~lowBits<uint32_t>(start);
  };
  auto wrapped = [](uint32_t start, uint32_t length) {
    return decltype(field)()(start % 32, length % 32);
  };
  decoder.emitPlain(decoder.takeOne({"wrap", "clamp"})
                        ? uniformHandler<uint32_t, 2>(field)
                        : uniformHandler<uint32_t, 2>(wrapped),
                    type, {type, type});
}

static void decodeSzext(Decoder &decoder) {
  const Type type = decoder.takeType({Type::U32, Type::S32});
  const bool clamps = decoder.takeOne({"wrap", "clamp"});
  const Handler run = handler<uint32_t, uint32_t, uint32_t, uint32_t, bool>(
      [](uint32_t value, uint32_t count, uint32_t countBits, bool hasSign) {
        const auto field = lowBits<uint32_t>(count & countBits);
        const bool negative = hasSign && (value & field) > field / 2;
        return negative ? value | ~field : value & field;
      });
  decoder.emit(run,
               {decoder.result(0, type), decoder.source(1, type),
                decoder.source(2, type), decoder.constant(clamps ? ~0U : 31),
                decoder.constant(isSigned(type))});
}

template <typename Function>
static void decodeCount(Decoder &decoder, Function) {
  const Type type = decoder.takeType();
  decoder.emitPlain(
      forInteger(type,
                 []<typename T>() { return handler<uint32_t, T>(Function()); }),
      Type::U32, {type});
}

/// The highest bit that differs from the sign, or -1.
template <typename T>
static int highestBit(T value) {
  const auto bits = std::make_unsigned_t<T>(value < 0 ? ~value : value);
  return static_cast<int>(std::bit_width(bits)) - 1;
}

static void decodeBfind(Decoder &decoder) {
  if (!decoder.take("shiftamt"))
    return decodeCount(decoder, [](auto x) { return highestBit(x); });
  decodeCount(decoder, []<typename T>(T x) {
    return highestBit(x) < 0 ? -1 : kBits<T> - 1 - highestBit(x);
  });
}

static void decodePrmt(Decoder &decoder) {
  const Type type = decoder.takeType({Type::B32});
  decoder.emitPlain(
      uniformHandler<uint32_t, 3>([](uint32_t a, uint32_t b, uint32_t choice) {
        uint32_t result = 0;
        for (unsigned place = 0; place < 4; ++place, choice >>= 4) {
          const uint32_t byte = (choice & 4 ? b : a) >> (choice & 3) * 8 & 0xff;
          result |= (choice & 8 ? (byte >> 7) * 0xff : byte) << place * 8;
        }
        return result;
      }),
      type, {type, type, type});
}

static void decodeLop3(Decoder &decoder) {
  using Word = uint32_t;
  const Type type = decoder.takeType({Type::B32});
  decoder.emitPlain(handler<Word, Word, Word, Word, Word>(
                        [](Word a, Word b, Word c, Word table) {
                          Word result = 0;
                          for (unsigned row = 0; row < 8; ++row)
                            result |= -(table >> row & 1) & (row & 4 ? a : ~a) &
                                      (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
                          return result;
                        }),
                    type, {type, type, type, type});
}

/// dp4a, and dp2a, whose first operand has two halves.
template <unsigned Terms>
static void decodeDot(Decoder &decoder) {
  using Word = uint32_t;
  const bool high = Terms == 2 && decoder.takeOne({"lo", "hi"});
  const bool aIsSigned = isSigned(decoder.takeType({Type::U32, Type::S32}));
  const bool bIsSigned = isSigned(decoder.takeType({Type::U32, Type::S32}));
  const Handler run = handler<Word, Word, Word, Word, bool, bool, bool>(
      [](Word a, Word b, Word sum, bool signedA, bool signedB, bool upper) {
        auto field = [](Word word, unsigned index, unsigned bits, bool sign) {
          const Word top = word << (32 - bits * (index + 1));
          return sign ? static_cast<int32_t>(top) >> (32 - bits)
                      : top >> (32 - bits);
        };
        for (unsigned term = 0; term < Terms; ++term)
          sum += field(a, term, 32 / Terms, signedA) *
                 field(upper ? b >> 16 : b, term, 8, signedB);
        return sum;
      });
  decoder.emit(run, {decoder.result(0, Type::B32), decoder.source(1, Type::B32),
                     decoder.source(2, Type::B32), decoder.source(3, Type::B32),
                     decoder.constant(aIsSigned), decoder.constant(bIsSigned),
                     decoder.constant(high)});
}

Rules integerRules() {
  return {
      {"add",
       decodePairsOr<std::plus<>,
                     decodeByType<decodeSum<false, false>, decodeFloatAdd>>},
      {"sub", decodeByType<decodeSum<true, false>, decodeFloatSub>},
      {"mul", decodeByType<decodeMul, decodeFloatMul>},
      {"mad", decodeByType<decodeMad<false>, decodeFloatFma>},
      {"div", decodeByType<decodeDiv, decodeFloatDiv>},
      {"abs", decodeByType<decodeAbs, decodeFloatAbs>},
      {"neg", decodeByType<decodeWrapping<1, std::negate<>>, decodeFloatNeg>},
      {"min",
       decodePairsOr<Extreme<false>,
                     decodeByType<decodeExtreme<false>, decodeFloatMin>>},
      {"max", decodePairsOr<Extreme<true>,
                            decodeByType<decodeExtreme<true>, decodeFloatMax>>},
      {"addc", decodeSum<false, true>},
      {"subc", decodeSum<true, true>},
      {"madc", decodeMad<true>},
      {"mul24", decodeMul24},
      {"rem", decodeRem},
      {"sad", decodeSad},
      {"dp4a", decodeDot<4>},
      {"dp2a", decodeDot<2>},
      {"and", decodeWrapping<2, std::bit_and<>>},
      {"or", decodeWrapping<2, std::bit_or<>>},
      {"xor", decodeWrapping<2, std::bit_xor<>>},
      {"not", decodeWrapping<1, std::bit_not<>>},
      {"lop3", decodeLop3},
      {"shl", decodeShift<true>},
      {"shr", decodeShift<false>},
      {"shf.l", decodeFunnelShift<true>},
      {"shf.r", decodeFunnelShift<false>},
      {"bfe", decodeBfe},
      {"bfi", decodeBfi},
      {"bmsk", decodeBmsk},
      {"szext", decodeSzext},
      {"bfind", decodeBfind},
      {"prmt", decodePrmt},
      {"popc",
       [](Decoder &decoder) {
         decodeCount(decoder, []<typename T>(T x) {
           return std::popcount(std::make_unsigned_t<T>(x));
         });
       }},
      {"clz",
       [](Decoder &decoder) {
         decodeCount(decoder, []<typename T>(T x) {
           return std::countl_zero(std::make_unsigned_t<T>(x));
         });
       }},
      {"brev",
       [](Decoder &decoder) {
         decodeTyped<1>(decoder, [](auto x) {
           return __builtin_elementwise_bitreverse(x);
         });
       }},
  };
}

} // namespace raddle::sim
