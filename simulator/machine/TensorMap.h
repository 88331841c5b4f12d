//===- TensorMap.h - The simulator's encoding of a CUtensorMap ------------===//

#ifndef RADDLE_SIMULATOR_MACHINE_TENSORMAP_H
#define RADDLE_SIMULATOR_MACHINE_TENSORMAP_H

#include <cuda.h>

#include <array>
#include <cstdint>

namespace raddle::sim {

/// Axis 0 is the innermost.
struct TensorMap {
  static constexpr unsigned kMaxRank = 5, kAlignment = 64;
  static constexpr uint32_t kMagic = 0x70614d54;

  uint32_t magic = kMagic;
  uint8_t rank = 0, elementBytes = 0;
  /// The width of the swizzle pattern, or 16 for none.
  uint8_t swizzleBytes = 0;
  uint64_t address = 0;
  std::array<uint64_t, kMaxRank> extents{}, strides{};
  std::array<uint16_t, kMaxRank> box{}; ///< How many elements are copied.
  std::array<uint8_t, kMaxRank> steps{};
};
static_assert(sizeof(TensorMap) <= sizeof(CUtensorMap));

/// Where a swizzle that is `bytes` wide puts a shared address: the number of
/// the 128-byte line permutes the 16-byte pieces.
constexpr uint32_t swizzle(uint32_t address, unsigned bytes) {
  return address ^ (address >> 3 & (bytes - 16));
}

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_MACHINE_TENSORMAP_H
