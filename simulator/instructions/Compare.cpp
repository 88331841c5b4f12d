//===- Compare.cpp - Comparison and selection -----------------------------===//

#include "simulator/instructions/Decoder.h"
#include "simulator/instructions/Float.h"
#include "simulator/instructions/Lanewise.h"
#include "simulator/machine/Kernel.h"
#include "simulator/ptx/Syntax.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>
#include <optional>

namespace raddle::sim {

// A comparison is the set of outcomes for which it holds.
constexpr unsigned kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8;

static unsigned takeComparison(Decoder &decoder) {
  if (const auto index = decoder.takeAny({"lo", "ls", "hi", "hs"}))
    return std::array{kLess, kLess | kEqual, kGreater,
                      kGreater | kEqual}[*index];
  return 1 + decoder.takeOne({"lt", "eq", "le", "gt", "ne", "ge", "num", "nan",
                              "ltu", "equ", "leu", "gtu", "neu", "geu"});
}

template <typename Function>
static Handler comparison(Type type) {
  return forInteger(
      type, []<typename T>() { return handler<bool, T, T>(Function()); });
}

static void emitComparison(Decoder &decoder, unsigned outcomes, Type type,
                           Slot result, Slot a, Slot b) {
  if (!isInteger(type)) {
    auto test = [](auto x, auto y, uint32_t wanted) {
      const unsigned outcome =
          (x < y ? kLess : 0) | (x == y ? kEqual : 0) | (x > y ? kGreater : 0);
      return (outcome ? outcome : kUnordered) & wanted;
    };
    decoder.emit(type == Type::F64
                     ? handler<bool, double, double, uint32_t>(test)
                     : handler<bool, float, float, uint32_t>(test),
                 {result, a, b, decoder.constant(outcomes)});
    return;
  }
  const std::array<Handler, 6> byOutcomes{
      comparison<std::less<>>(type),
      comparison<std::equal_to<>>(type),
      comparison<std::less_equal<>>(type),
      comparison<std::greater<>>(type),
      comparison<std::not_equal_to<>>(type),
      comparison<std::greater_equal<>>(type)};
  decoder.emit(outcomes <= byOutcomes.size() ? byOutcomes[outcomes - 1]
                                             : nullptr,
               {result, a, b});
}

/// Emits the test of operands 1 and 2, and its combination with operand 3. The
/// `second` result is the test of the upper halves, or else the opposite test.
static void emitTest(Decoder &decoder, Type type, Slot first, Slot second) {
  const unsigned outcomes = takeComparison(decoder);
  const std::optional<unsigned> combination =
      decoder.takeAny({"and", "or", "xor"});
  std::array sources{decoder.source(1, type), decoder.source(2, type)};
  if (decoder.take("ftz"))
    for (Slot &source : sources)
      source = decoder.compute(flushSubnormals(type), type, {source});
  const Slot other = combination
                         ? decoder.compute(copyRow(Type::Pred), Type::Pred,
                                           {decoder.source(3, Type::Pred)})
                         : kNoSlot;

  auto test = [&](Slot result, unsigned wanted, bool upper) {
    std::array values = sources;
    for (Slot &value : values) {
      if (upper)
        value = decoder.compute(
            handler<uint32_t, uint32_t>([](uint32_t x) { return x >> 16; }),
            type, {value});
      if (isHalf(type))
        value = decoder.compute(widenHalf(type), Type::F32, {value});
    }
    emitComparison(decoder, wanted, type, result, values[0], values[1]);
    if (combination)
      decoder.emit(
          std::array{uniformHandler<bool, 2>(std::bit_and()),
                     uniformHandler<bool, 2>(std::bit_or()),
                     uniformHandler<bool, 2>(std::bit_xor())}[*combination],
          {result, result, other});
  };
  test(first, outcomes, /*upper=*/false);
  if (second == kNoSlot)
    return;
  const unsigned all =
      kLess | kEqual | kGreater | (isInteger(type) ? 0 : kUnordered);
  test(second, isPacked(type) ? outcomes : outcomes ^ all, isPacked(type));
}

static void decodeSetp(Decoder &decoder) {
  const bool isPair = decoder.operand(0).kind == Operand::Kind::List;
  const auto results = decoder.elements(0, isPair ? 2 : 1);
  const Slot first = decoder.result(results[0], Type::Pred);
  emitTest(decoder, decoder.takeType(), first,
           isPair ? decoder.result(results[1], Type::Pred) : kNoSlot);
}

static void decodeSet(Decoder &decoder) {
  using Word = uint32_t;
  const Type resultType = decoder.takeType();
  const Type type = decoder.takeType();
  const Slot low = decoder.temporary();
  const Slot high = isPacked(type) ? decoder.temporary() : kNoSlot;
  emitTest(decoder, type, low, high);
  Word whenTrue = ~Word{0};
  if (resultType == Type::F32)
    whenTrue = std::bit_cast<Word>(1.0F);
  else if (resultType == Type::F16 || resultType == Type::F16x2)
    whenTrue = Half::narrow(1) * 0x10001;
  else if (isHalf(resultType))
    whenTrue = BFloat::narrow(1) * 0x10001;
  decoder.emit(uniformHandler<Word, 3>([](Word lower, Word upper, Word value) {
                 return ((lower & 0xffff) | upper << 16) & value;
               }),
               {decoder.result(0, resultType), low, isPacked(type) ? high : low,
                decoder.constant(whenTrue)});
}

static void decodeSelp(Decoder &decoder) {
  const Type type = decoder.takeType();
  const Handler run = forRow(type, []<typename T>() {
    return handler<T, T, T, bool>([](T a, T b, bool p) { return p ? a : b; });
  });
  decoder.emitPlain(run, type, {type, type, Type::Pred});
}

static void decodeTestp(Decoder &decoder) {
  // As bits by the value of fpclassify. The ISA counts zero as normal.
  constexpr unsigned kNormal = 1 << FP_NORMAL | 1 << FP_ZERO;
  constexpr unsigned kFinite = kNormal | 1 << FP_SUBNORMAL;
  constexpr std::array<unsigned, 6> kClasses{
      kFinite,     1 << FP_INFINITE, kFinite | 1 << FP_INFINITE,
      1 << FP_NAN, kNormal,          1 << FP_SUBNORMAL};
  const unsigned wanted = kClasses[decoder.takeOne(
      {"finite", "infinite", "number", "notanumber", "normal", "subnormal"})];
  const Type type = decoder.takeType({Type::F32, Type::F64});
  auto test = [](auto x, uint32_t classes) {
    return classes >> std::fpclassify(x) & 1;
  };
  decoder.emit(type == Type::F64 ? handler<bool, double, uint32_t>(test)
                                 : handler<bool, float, uint32_t>(test),
               {decoder.result(0, Type::Pred), decoder.source(1, type),
                decoder.constant(wanted)});
}

Rules compareRules() {
  return {{"setp", decodeSetp},
          {"set", decodeSet},
          {"selp", decodeSelp},
          {"testp", decodeTestp}};
}

} // namespace raddle::sim
