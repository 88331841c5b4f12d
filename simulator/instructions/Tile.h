//===- Tile.h - The arithmetic of the tensor cores ------------------------===//
//
// Every register of a fragment is a tile of 8 rows: four adjacent lanes hold 16
// adjacent bytes of one row. So a row of the register file, read as an array,
// is that tile in row-major order, just as 8 rows of 16 bytes are in shared
// memory. A's tiles go down and then along K; B's hold its transpose.
//
//===----------------------------------------------------------------------===//

#ifndef RADDLE_SIMULATOR_INSTRUCTIONS_TILE_H
#define RADDLE_SIMULATOR_INSTRUCTIONS_TILE_H

#include "simulator/Support.h"
#include "simulator/instructions/Decoder.h"
#include "simulator/machine/Kernel.h"
#include "simulator/machine/Warp.h"
#include "simulator/ptx/Syntax.h"

#include <cuda.h>

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace raddle::sim {

constexpr unsigned kTileRows = 8, kTileRowBytes = 16;

using Tile = std::array<Vector<uint16_t, 8>, kTileRows>;

inline Tile gatherTile(std::byte *const *rows) {
  Tile tile;
  for (size_t row = 0; row < kTileRows; ++row)
    std::memcpy(&tile[row], rows[row], kTileRowBytes);
  return tile;
}

/// Transposes a tile of 16-bit elements.
inline Tile transposeTile(Tile tile) {
  // Three perfect shuffles of the rows.
  for (unsigned round = 0; round < 3; ++round) {
    Tile next;
    for (size_t row = 0; row < kTileRows / 2; ++row) {
      const auto upper = tile[row], lower = tile[row + kTileRows / 2];
      next[2 * row] =
          __builtin_shufflevector(upper, lower, 0, 8, 1, 9, 2, 10, 3, 11);
      next[2 * row + 1] =
          __builtin_shufflevector(upper, lower, 4, 12, 5, 13, 6, 14, 7, 15);
    }
    tile = next;
  }
  return tile;
}

// The formats of A and B. `widen` reads 8 elements.

struct F16Input {
  static constexpr unsigned kBytes = 2;
  static Vector<float, 8> widen(const void *bytes) {
    return __builtin_convertvector(loadAs<Vector<_Float16, 8>>(bytes),
                                   Vector<float, 8>);
  }
};

struct BF16Input {
  static constexpr unsigned kBytes = 2;
  static Vector<float, 8> widen(const void *bytes) {
    return std::bit_cast<Vector<float, 8>>(
        __builtin_convertvector(loadAs<Vector<uint16_t, 8>>(bytes),
                                Vector<uint32_t, 8>)
        << 16);
  }
};

struct Tf32Input {
  static constexpr unsigned kBytes = 4;
  static Vector<float, 8> widen(const void *bytes) {
    return std::bit_cast<Vector<float, 8>>(loadAs<Vector<uint32_t, 8>>(bytes) &
                                           ~0x1fffU);
  }
};

/// The sums of one instruction stay below 2^24, so floats hold them exactly.
template <typename Byte>
struct ByteInput {
  static constexpr unsigned kBytes = 1;
  static Vector<float, 8> widen(const void *bytes) {
    return __builtin_convertvector(loadAs<Vector<Byte, 8>>(bytes),
                                   Vector<float, 8>);
  }
};

/// Calls `choose<A, B>()` with the formats of a product, if it has such types.
template <typename Choose>
Handler forInputs(Type sum, Type a, Type b, Choose choose) {
  if (a == b && a == Type::F16 && (sum == Type::F16 || sum == Type::F32))
    return choose.template operator()<F16Input, F16Input>();
  if (a == b && a == Type::BF16 && sum == Type::F32)
    return choose.template operator()<BF16Input, BF16Input>();
  if (a == b && a == Type::TF32 && sum == Type::F32)
    return choose.template operator()<Tf32Input, Tf32Input>();
  if (bytesOf(a) != 1 || bytesOf(b) != 1 || sum != Type::S32)
    return nullptr;
  auto withA = [&]<typename A>() {
    return isSigned(b) ? choose.template operator()<A, ByteInput<int8_t>>()
                       : choose.template operator()<A, ByteInput<uint8_t>>();
  };
  return isSigned(a) ? withA.template operator()<ByteInput<int8_t>>()
                     : withA.template operator()<ByteInput<uint8_t>>();
}

/// The deepest product of one instruction.
constexpr unsigned kMaxDepth = 32;
/// 8 rows of A, or 8 columns of B, along K.
using Panel = std::array<std::array<float, kMaxDepth>, kTileRows>;
/// 8 columns of B, K by K: the even ones and then the odd ones, the order in
/// which a row of the accumulator lies in its two registers.
using Columns = std::array<Vector<float, 8>, kMaxDepth>;

/// Widens the `step`th tile along K into `panel`.
template <typename Input>
void widenTile(const void *tile, unsigned step, Panel &panel) {
  constexpr unsigned kDepth = kTileRowBytes / Input::kBytes;
  const auto *bytes = static_cast<const std::byte *>(tile);
  for (unsigned index = 0; index < kTileRows * kDepth; index += 8) {
    const Vector<float, 8> values = Input::widen(bytes + index * Input::kBytes);
    float *place = &panel[index / kDepth][step * kDepth + index % kDepth];
    if constexpr (kDepth >= 8) {
      std::memcpy(place, &values, sizeof values);
    } else {
      const Vector<float, 4> low = values.lo, high = values.hi;
      std::memcpy(place, &low, sizeof low);
      std::memcpy(place + kMaxDepth, &high, sizeof high);
    }
  }
}

template <unsigned Depth>
void transpose(const Panel &panel, Columns &columns) {
  using Four = Vector<float, 4>;
  using Eight = Vector<float, 8>;
  for (unsigned k = 0; k < Depth; k += 4) {
    std::array<Eight, 4> pairs;
    for (size_t pair = 0; pair < 4; ++pair)
      pairs[pair] = __builtin_shufflevector(
          loadAs<Four>(&panel[2 * pair][k]),
          loadAs<Four>(&panel[2 * pair + 1][k]), 0, 1, 2, 3, 4, 5, 6, 7);
    auto low = [](Eight a, Eight b) {
      return __builtin_shufflevector(a, b, 0, 8, 1, 9, 4, 12, 5, 13);
    };
    auto high = [](Eight a, Eight b) {
      return __builtin_shufflevector(a, b, 2, 10, 3, 11, 6, 14, 7, 15);
    };
    const Eight a = low(pairs[0], pairs[2]), b = low(pairs[1], pairs[3]);
    const Eight c = high(pairs[0], pairs[2]), d = high(pairs[1], pairs[3]);
    columns[k] = low(a, b);
    columns[k + 1] = high(a, b);
    columns[k + 2] = low(c, d);
    columns[k + 3] = high(c, d);
  }
}

/// 8 x 8 products, in the order of two accumulator registers.
using Products = std::array<Lanes<float>, 2>;

template <unsigned Depth>
Products multiply(const Panel &rows, const Columns &columns) {
  std::array<Vector<float, 8>, kTileRows> sums{};
#pragma clang loop unroll_count(2)
  for (unsigned k = 0; k < Depth; ++k)
    for (unsigned row = 0; row < kTileRows; ++row)
      sums[row] = __builtin_elementwise_fma(Vector<float, 8>(rows[row][k]),
                                            columns[k], sums[row]);
  Products products;
  for (size_t row = 0; row < kTileRows; ++row) {
    const Vector<float, 4> even = sums[row].lo, odd = sums[row].hi;
    std::memcpy(&products[0][4 * row], &even, sizeof even);
    std::memcpy(&products[1][4 * row], &odd, sizeof odd);
  }
  return products;
}

inline Accumulator takeAccumulator(Decoder &decoder, Type sum) {
  if (sum == Type::S32)
    return decoder.take("satfinite") ? Accumulator::SaturatedS32
                                     : Accumulator::S32;
  return sum == Type::F16 ? Accumulator::F16 : Accumulator::F32;
}

/// How many registers hold 8 x 8 sums.
constexpr unsigned registersOf(Accumulator accumulator) {
  return accumulator == Accumulator::F16 ? 1 : 2;
}

/// Adds `products` to the registers at `addends`, into those at `results`.
void accumulateRarely(Warp &warp, Accumulator accumulator,
                      const Products &products, const Slot *addends,
                      const Slot *results);

inline void accumulate(Warp &warp, Accumulator accumulator,
                       const Products &products, const Slot *addends,
                       const Slot *results) {
  if (accumulator != Accumulator::F32)
    return accumulateRarely(warp, accumulator, products, addends, results);
  using Row = Vector<float, kWarpSize>;
  std::array<Row, 2> sums;
  for (unsigned index = 0; index < 2; ++index) {
    Row addend, product;
    std::memcpy(&addend, &warp.row(addends[index]), sizeof addend);
    std::memcpy(&product, &products[index], sizeof product);
    sums[index] = addend + product;
  }
  for (unsigned index = 0; index < 2; ++index)
    std::memcpy(&warp.row(results[index]), &sums[index], sizeof(Row));
}

/// Unlike a barrier, a matrix instruction excuses no lane that has exited.
inline void checkWholeWarp(Warp &warp, Mask mask) {
  if (mask != kAllLanes)
    warp.fault(CUDA_ERROR_ILLEGAL_INSTRUCTION, firstLane(mask),
               "this instruction needs all 32 threads of the warp");
}

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_INSTRUCTIONS_TILE_H
