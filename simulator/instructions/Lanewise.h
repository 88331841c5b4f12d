//===- Lanewise.h - Handlers made from functions of one lane --------------===//
//
//   handler<float, float, float>([](float a, float b) { return a + b; })
//
// is a loop over all 32 lanes, which the compiler vectorizes, and then a masked
// write. So the function must tolerate any bits, from lanes that are not
// active.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_SIMULATOR_INSTRUCTIONS_LANEWISE_H
#define RADDLE_SIMULATOR_INSTRUCTIONS_LANEWISE_H

#include "simulator/Support.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Warp.h"
#include "simulator/ptx/Syntax.h"

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

namespace raddle::sim {

/// What a row holds for a T. A narrow integer is extended when it is written,
/// and cut when it is read.
template <typename T>
using Stored = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;

template <typename T>
T fromRow(Stored<T> bits) {
  if constexpr (std::is_floating_point_v<T>)
    return std::bit_cast<T>(bits);
  else
    return static_cast<T>(bits);
}

template <typename T>
Stored<T> toRow(T value) {
  constexpr uint32_t kCanonicalNan = 0x7fffffff;
  if constexpr (std::is_same_v<T, float>)
    return std::isnan(value) ? kCanonicalNan : std::bit_cast<uint32_t>(value);
  else if constexpr (std::is_same_v<T, double>)
    return std::bit_cast<uint64_t>(value);
  else if constexpr (std::is_same_v<T, bool>)
    return -uint32_t{value};
  else
    return static_cast<Stored<T>>(value);
}

template <typename Function, typename Result, typename... Sources>
void runLanewise(Warp &warp, const Instruction &instruction, Mask mask) {
  [&]<size_t... Index>(std::index_sequence<Index...>) {
    [&](const Lanes<Stored<Sources>> &...sources) {
      Lanes<Stored<Result>> values;
#pragma clang loop vectorize(enable)
      for (unsigned lane = 0; lane < kWarpSize; ++lane)
        values[lane] = toRow(static_cast<Result>(
            Function()(fromRow<Sources>(sources[lane])...)));
      warp.write(instruction.operands[0], values, mask);
    }(warp.row<Stored<Sources>>(instruction.operands[Index + 1])...);
  }(std::index_sequence_for<Sources...>());
}

template <typename Result, typename... Sources, typename Function>
Handler handler(Function) {
  return runLanewise<Function, Result, Sources...>;
}

/// The handler whose result and `Arity` sources are all of type T.
template <typename T, unsigned Arity, typename Function>
Handler uniformHandler(Function function) {
  if constexpr (Arity == 1)
    return handler<T, T>(function);
  else if constexpr (Arity == 2)
    return handler<T, T, T>(function);
  else
    return handler<T, T, T, T>(function);
}

/// Calls `choose<T>()` with the C++ type for an integer `type` of 16 bits or
/// more. For any other type, gives null, which Decoder::emit refuses.
template <typename Choose>
Handler forInteger(Type type, Choose choose) {
  switch (type) {
  case Type::B16:
  case Type::U16:
    return choose.template operator()<uint16_t>();
  case Type::B32:
  case Type::U32:
    return choose.template operator()<uint32_t>();
  case Type::B64:
  case Type::U64:
    return choose.template operator()<uint64_t>();
  case Type::S16:
    return choose.template operator()<int16_t>();
  case Type::S32:
    return choose.template operator()<int32_t>();
  case Type::S64:
    return choose.template operator()<int64_t>();
  default:
    return nullptr;
  }
}

/// The same, with bytes too.
template <typename Choose>
Handler forAnyInteger(Type type, Choose choose) {
  if (type == Type::S8)
    return choose.template operator()<int8_t>();
  if (bytesOf(type) == 1)
    return choose.template operator()<uint8_t>();
  return forInteger(type, choose);
}

/// The same for a row's own type: for operations that low bits decide.
template <typename Choose>
Handler forRow(Type type, Choose choose) {
  return bytesOf(type) == 8 ? choose.template operator()<uint64_t>()
                            : choose.template operator()<uint32_t>();
}

Handler copyRow(Type type);
Handler convertInteger(Type to, Type from);

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_INSTRUCTIONS_LANEWISE_H
