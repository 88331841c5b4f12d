//===- Support.h - Faults, lane masks and seeded randomness ---------------===//

#ifndef RADDLE_SIMULATOR_SUPPORT_H
#define RADDLE_SIMULATOR_SUPPORT_H

#include <cuda.h>

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <ostream>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>

namespace raddle::sim {

/// Prints as 0x1f.
struct Hex {
  uint64_t value;
  friend std::ostream &operator<<(std::ostream &stream, Hex hex) {
    return stream << "0x" << std::hex << hex.value << std::dec;
  }
};

template <typename... Parts>
std::string concat(const Parts &...parts) {
  std::ostringstream stream;
  (stream << ... << parts);
  return stream.str();
}

/// Ends a driver call, which then returns `code`.
struct Fault : std::runtime_error {
  template <typename... Parts>
  explicit Fault(CUresult code, const Parts &...parts)
      : std::runtime_error(concat(parts...)), code(code) {}
  CUresult code;
};

template <typename T, unsigned Size>
using Vector __attribute__((ext_vector_type(Size))) = T;

constexpr unsigned kWarpSize = 32;

/// One bit for each lane of a warp.
using Mask = uint32_t;
constexpr Mask kAllLanes = ~Mask{0};

inline unsigned firstLane(Mask mask) { return std::countr_zero(mask); }
inline bool hasLane(Mask mask, unsigned lane) { return mask >> lane & 1; }

template <typename Body>
void forEachLane(Mask mask, Body body) {
  for (; mask; mask &= mask - 1)
    body(firstLane(mask));
}

/// The same, unrolled for a whole warp: for a short `body` on a hot path.
template <typename Body>
void forEachLaneUnrolled(Mask mask, Body body) {
  if (mask != kAllLanes)
    return forEachLane(mask, body);
#pragma clang loop unroll_count(8)
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    body(lane);
}

template <typename Test>
Mask lanesWhere(Test test) {
  Mask mask = 0;
#pragma clang loop vectorize(enable) unroll(disable)
  for (unsigned lane = 0; lane < kWarpSize; ++lane)
    mask |= Mask{static_cast<bool>(test(lane))} << lane;
  return mask;
}

constexpr uint64_t ceilDiv(uint64_t value, uint64_t step) {
  return (value + step - 1) / step;
}

constexpr uint64_t alignUp(uint64_t value, uint64_t step) {
  return ceilDiv(value, step) * step;
}

template <typename T>
T loadAs(const void *bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

/// SplitMix64. Unlike the standard distributions, it gives the same sequence
/// with every C++ library, so a seed can be passed on with a bug report.
class Random {
public:
  explicit Random(uint64_t seed) : state(seed) {}

  uint64_t next() {
    uint64_t value = state += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
  }

  template <typename T>
  void shuffle(std::span<T> items) {
    for (size_t count = items.size(); count > 1; --count)
      std::swap(items[count - 1], items[next() % count]);
  }

  /// Writes garbage, at the speed of memset.
  void fill(std::span<std::byte> bytes) {
    uint64_t word = next();
    const uint64_t step = next() | 1;
    const size_t whole = bytes.size() / sizeof word * sizeof word;
    for (size_t at = 0; at < whole; at += sizeof word, word += step)
      std::memcpy(bytes.data() + at, &word, sizeof word);
    for (std::byte &rest : bytes.subspan(whole))
      rest = static_cast<std::byte>(next());
  }

private:
  uint64_t state;
};

} // namespace raddle::sim

#endif // RADDLE_SIMULATOR_SUPPORT_H
